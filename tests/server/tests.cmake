target_link_libraries(server_helpers PUBLIC hotkeel_server)
foreach(program parse log upkeep walk)
  target_link_libraries(server_${program}_test PRIVATE hotkeel_server)
endforeach()

add_executable(hotkeel_faulty ${PROJECT_SOURCE_DIR}/src/cli/main.c server/faults.c)
set_target_properties(hotkeel_faulty PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE C)
target_link_libraries(hotkeel_faulty PRIVATE hotkeel_cli)
target_link_options(hotkeel_faulty PRIVATE
                    LINKER:--wrap=fdatasync,--wrap=fsync,--wrap=ftruncate,--wrap=pwrite,--wrap=pwritev
                    LINKER:--wrap=hk_table_put,--wrap=hk_hash_upkeep_before_put,--wrap=hk_table_items)

hotkeel_require_header(HIREDIS_INCLUDE_DIR hiredis/hiredis.h libhiredis-dev)
add_executable(hiredis_client server/clients/hiredis_client.c)
set_target_properties(hiredis_client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(hiredis_client PRIVATE hiredis)

# The rest drive the command from outside, and need only Python's interpreter, pytest and redis-py.
if(NOT HOTKEEL_PYTHON)
  return()
endif()

function(hotkeel_server_test name label device)
  add_test(NAME ${name} COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT
                       "HOTKEEL_BUILD=${PROJECT_BINARY_DIR};HOTKEEL_DEVICE=${device};HOTKEEL_SANITIZE=${HOTKEEL_SANITIZE}")
endfunction()

hotkeel_server_test(server/cpu cpu cpu tests/server -m "not slow" --ignore tests/server/test_like_valkey.py)
hotkeel_server_test(server-like-valkey/cpu cpu cpu tests/server/test_like_valkey.py --needs-valkey)
hotkeel_server_test(server/cuda gpu cuda tests/server -m "not slow" -k "typed or kills")
