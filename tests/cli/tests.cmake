target_link_libraries(parse_test PRIVATE hotkeel_cli)

foreach(device cpu cuda)
  string(REPLACE cuda gpu label ${device})
  add_test(NAME command_test/${device} COMMAND ${CMAKE_CURRENT_LIST_DIR}/command_test.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(command_test/${device} PROPERTIES ENVIRONMENT HOTKEEL_DEVICE=${device} LABELS ${label}
                                                         SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
