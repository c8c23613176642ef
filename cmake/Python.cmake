# The Python package, laid out under python/ in the build folder so that it can be imported from there.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python 3.11 or later, or Python.h, is missing. On Debian or Ubuntu: apt-get install python3-dev")
endif()

set(package ${PROJECT_BINARY_DIR}/python/hotkeel)
hotkeel_sources(binding_sources python/src)
# It holds the core, and is a shared library so that the cluster module can use that same copy.
add_library(hotkeel_python SHARED ${binding_sources})
set_target_properties(hotkeel_python PROPERTIES PREFIX "" OUTPUT_NAME _core.abi3 LINKER_LANGUAGE C
                                                LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(hotkeel_python PRIVATE hotkeel_internal Python::Module)
target_link_options(hotkeel_python PRIVATE ${shared_options}
                    LINKER:--whole-archive,$<TARGET_FILE:hotkeel_static>,--no-whole-archive)

# Lays out, and in a wheel installs, the Python files of one folder of the package.
function(hotkeel_python_modules folder)
  set(source ${PROJECT_SOURCE_DIR}/python/hotkeel/${folder})
  file(GLOB modules CONFIGURE_DEPENDS ${source}/*.py ${source}/*.pyi ${source}/py.typed)
  file(MAKE_DIRECTORY ${package}/${folder})
  foreach(module ${modules})
    get_filename_component(name ${module} NAME)
    file(CREATE_LINK ${module} ${package}/${folder}/${name} SYMBOLIC)
  endforeach()
  if(SKBUILD)
    install(FILES ${modules} DESTINATION hotkeel/${folder})
  endif()
endfunction()
hotkeel_python_modules("")

if(SKBUILD)
  # A wheel holds the command, and each library that it or the module needs beyond those that every Linux has.
  set_target_properties(hotkeel_python hotkeel_command PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../lib")
  install(TARGETS hotkeel_python hotkeel_command RUNTIME_DEPENDENCY_SET needed
          LIBRARY DESTINATION hotkeel RUNTIME DESTINATION hotkeel/bin)
  install(RUNTIME_DEPENDENCY_SET needed DESTINATION hotkeel/lib
          PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
  install(FILES python/hotkeel_command.py DESTINATION .)
  foreach(library libcsv-dev libevent-dev libxxhash-dev)
    install(FILES /usr/share/doc/${library}/copyright DESTINATION hotkeel/lib RENAME ${library}.copyright OPTIONAL)
  endforeach()
endif()

if(HOTKEEL_TESTS)
  add_library(c_get MODULE bench/c_get.c)
  target_link_libraries(c_get PRIVATE hotkeel)
endif()
