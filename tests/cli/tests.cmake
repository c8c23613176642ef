target_link_libraries(cli_helpers PUBLIC hotkeel_cli)

add_library(with_commands INTERFACE)
target_link_libraries(with_commands INTERFACE cli_helpers)
target_link_options(with_commands INTERFACE LINKER:--wrap=hk_tell)

foreach(device cpu cuda)
  string(REPLACE cuda gpu label ${device})
  add_test(NAME command_test/${device} COMMAND ${CMAKE_CURRENT_LIST_DIR}/command_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(command_test/${device} PROPERTIES ENVIRONMENT HOTKEEL_DEVICE=${device} LABELS ${label}
                                                         SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
