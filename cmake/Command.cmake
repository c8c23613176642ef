# The hotkeel command, and the benchmark suites that it runs.
hotkeel_sources(bench_sources src/bench)
add_library(hotkeel_bench STATIC ${bench_sources})
target_link_libraries(hotkeel_bench PUBLIC hotkeel_internal)
