target_link_libraries(fuzz_helpers PUBLIC with_faults store_helpers server_helpers wire_helpers resident_helpers
                                          with_commands)

if(HOTKEEL_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer fuzz/driver/libfuzzer.c)
  target_link_libraries(fuzzer PRIVATE fuzz_helpers)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
