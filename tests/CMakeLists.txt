# Each FOLDER/NAME_test.c is a program, linked with the other files of its folder, and run on each back end.
# A folder adds anything else in its own tests.cmake.
hotkeel_require_header(CMOCKA_INCLUDE_DIR cmocka.h libcmocka-dev)
hotkeel_sources(support_sources tests/support)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC hotkeel_internal cmocka)
target_compile_options(test_support INTERFACE $<$<COMPILE_LANGUAGE:C>:-Wno-unused-parameter>)

# Registers PROGRAM/VARIANT, labelled cpu or gpu, with the environment given.
function(hotkeel_test program variant label)
  add_test(NAME ${program}/${variant} COMMAND ${program})
  set_tests_properties(${program}/${variant} PROPERTIES ENVIRONMENT "${ARGN}" LABELS ${label} SKIP_RETURN_CODE 77
                                                        TIMEOUT 600)
endfunction()

file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source ${programs})
  get_filename_component(program ${source} NAME_WE)
  get_filename_component(folder ${source} DIRECTORY)
  hotkeel_sources(helpers tests/${folder})
  list(FILTER helpers EXCLUDE REGEX "_test\\.c$")
  if(helpers AND NOT TARGET ${folder}_helpers)
    add_library(${folder}_helpers STATIC ${helpers})
    target_link_libraries(${folder}_helpers PUBLIC test_support)
  endif()
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE $<TARGET_NAME_IF_EXISTS:${folder}_helpers> test_support)
  if(NOT program MATCHES "_gpu_test$")
    hotkeel_test(${program} cpu cpu HOTKEEL_DEVICE=cpu)
  endif()
  hotkeel_test(${program} cuda gpu HOTKEEL_DEVICE=cuda)
endforeach()

file(GLOB extras CONFIGURE_DEPENDS */tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
