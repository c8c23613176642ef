# The twin checks packets in baseline code, so this also compares each instruction set with that.
foreach(isa base avx2)
  hotkeel_test(resident_guest_test ${isa} cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=${isa})
endforeach()

target_link_libraries(resident_door_test PRIVATE client_helpers)
set_property(TEST resident_door_test/cpu resident_door_test/cuda APPEND PROPERTY ENVIRONMENT
             HOTKEEL_COMMAND=$<TARGET_FILE:hotkeel_command>)
