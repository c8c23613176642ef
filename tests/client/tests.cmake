add_dependencies(client_helpers hotkeel_command)
target_link_libraries(client_commands_test PRIVATE hotkeel_server)
set(with_server HOTKEEL_COMMAND=$<TARGET_FILE:hotkeel_command>)
set_property(TEST client_test/cpu client_test/cuda APPEND PROPERTY ENVIRONMENT ${with_server})

# The tables' own suites again, on a server's tables, through each door.
foreach(suite table_model table_hard_cases table_linearizable table_pool table_cache tree_model)
  string(REGEX MATCH "^[a-z]+" folder ${suite})
  set(program remote_${suite}_test)
  add_executable(${program} ${folder}/${suite}_test.c)
  target_link_libraries(${program} PRIVATE ${folder}_helpers client_helpers test_support)
  target_link_options(${program} PRIVATE LINKER:--wrap=hk_table_create LINKER:--undefined=__wrap_hk_table_create)
  foreach(door tcp socket)
    hotkeel_test(${program} ${door} cpu HOTKEEL_DEVICE=cpu TEST_DOOR=${door} ${with_server})
  endforeach()
  if(suite MATCHES "model") # On a GPU, the others also capture graphs.
    hotkeel_test(${program} cuda gpu HOTKEEL_DEVICE=cuda TEST_LIGHT=1 ${with_server})
  endif()
endforeach()
