# The examples see only the public header.
add_executable(replay examples/replay.c)
target_link_libraries(replay PRIVATE hotkeel_static)
if(NOT HOTKEEL_TESTS)
  set_target_properties(replay PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
