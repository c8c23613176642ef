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
  list(FILTER helpers EXCLUDE REGEX "_(test|job)\\.c$")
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

if(HOTKEEL_CLUSTER)
  include(coll/jobs.cmake)
endif()
file(GLOB extras CONFIGURE_DEPENDS */tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()

# What ThreadSanitizer watches: the tests in which threads share a table, a ring or a server.
set(threaded_programs table_linearizable table_readers tree_readers resident_guest resident_door client soak)
list(TRANSFORM threaded_programs APPEND _test)
add_custom_target(threaded_tests DEPENDS ${threaded_programs} hotkeel_command hotkeel_faulty)
list(TRANSFORM threaded_programs APPEND /cpu OUTPUT_VARIABLE threaded)
list(APPEND threaded table_linearizable_test/ordered-cpu)
if(HOTKEEL_PYTHON AND HOTKEEL_SANITIZE MATCHES thread)
  hotkeel_server_test(server/threads threads cpu tests/server -m "not slow"
                      -k "histories or long_reads or snapshot or sync or drains or compacted")
endif()
set_property(TEST ${threaded} APPEND PROPERTY LABELS threads)

# Processes take a GPU by turns of milliseconds, and the tests of leaks read the whole device's free memory.
get_directory_property(tests TESTS)
foreach(test ${tests})
  get_test_property(${test} LABELS labels)
  if(gpu IN_LIST labels)
    set_property(TEST ${test} APPEND PROPERTY RESOURCE_LOCK gpu)
  endif()
endforeach()
