# The hotkeel command, and the benchmark suites that it runs.
hotkeel_sources(bench_sources src/bench)
add_library(hotkeel_bench STATIC ${bench_sources})
target_link_libraries(hotkeel_bench PUBLIC hotkeel_internal)

hotkeel_sources(command_sources src/cli)
add_executable(hotkeel_command ${command_sources})
set_target_properties(hotkeel_command PROPERTIES OUTPUT_NAME hotkeel LINKER_LANGUAGE C)
target_link_libraries(hotkeel_command PRIVATE hotkeel_bench)
