foreach(isa base avx2)
  hotkeel_test(topk_property_test ${isa} cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=${isa} TEST_LIGHT=1)
endforeach()
