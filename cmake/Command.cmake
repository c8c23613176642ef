# The hotkeel command, and the benchmark suites that it runs.
hotkeel_sources(bench_sources src/bench)
add_library(hotkeel_bench STATIC ${bench_sources})
target_link_libraries(hotkeel_bench PUBLIC hotkeel_internal)

# Only the command links libevent.
hotkeel_require_header(EVENT_INCLUDE_DIR event2/event.h libevent-dev)
hotkeel_sources(server_sources src/server)
add_library(hotkeel_server STATIC ${server_sources})
target_link_libraries(hotkeel_server PUBLIC hotkeel_internal event_core)
target_include_directories(hotkeel_server SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(hotkeel_server PRIVATE XXH_INLINE_ALL)

# All but main is a library, which the tests also link.
hotkeel_require_header(CSV_INCLUDE_DIR csv.h libcsv-dev)
hotkeel_sources(command_sources src/cli)
list(FILTER command_sources EXCLUDE REGEX "/main\\.c$")
set(isa_sources ${command_sources})
list(FILTER isa_sources INCLUDE REGEX "_isa\\.c$")
list(FILTER command_sources EXCLUDE REGEX "_isa\\.c$")
function(hotkeel_cli_library) # A function, so that `objects` stays the core library's outside it.
  set(objects "")
  hotkeel_isa_objects(hotkeel_cli ${isa_sources})
  add_library(hotkeel_cli STATIC ${command_sources} ${objects})
endfunction()
hotkeel_cli_library()
target_link_libraries(hotkeel_cli PUBLIC hotkeel_bench hotkeel_server csv)
target_include_directories(hotkeel_cli SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(hotkeel_cli PRIVATE XXH_INLINE_ALL)

add_executable(hotkeel_command src/cli/main.c)
set_target_properties(hotkeel_command PROPERTIES OUTPUT_NAME hotkeel LINKER_LANGUAGE C)
target_link_libraries(hotkeel_command PRIVATE hotkeel_cli)

# The load of bench/server.py.
add_executable(server_load bench/server_load.c)
set_target_properties(server_load PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(server_load PRIVATE hotkeel_internal)
if(NOT HOTKEEL_TESTS)
  set_target_properties(server_load PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(HOTKEEL_TESTS)
  add_executable(client_calls bench/client_calls.c)
  target_link_libraries(client_calls PRIVATE hotkeel_bench)
endif()
