# The twin checks packets in baseline code, so this also compares each instruction set with that.
foreach(isa base avx2)
  hotkeel_test(resident_guest_test ${isa} cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=${isa})
endforeach()
