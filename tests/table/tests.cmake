foreach(isa base avx2)
  hotkeel_test(table_model_test ${isa} cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=${isa})
endforeach()
hotkeel_test(table_hard_cases_test threads cpu HOTKEEL_DEVICE=cpu HOTKEEL_THREADS=5)

# The same suites on ordered tables.
foreach(suite model hard_cases readers linearizable arguments sizes limits process resident_gpu streams_gpu)
  if(NOT suite MATCHES "_gpu$")
    hotkeel_test(table_${suite}_test ordered-cpu cpu HOTKEEL_DEVICE=cpu TEST_ORDERED=1)
  endif()
  hotkeel_test(table_${suite}_test ordered-cuda gpu HOTKEEL_DEVICE=cuda TEST_ORDERED=1)
endforeach()
hotkeel_test(table_pool_test base cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=base TEST_LIGHT=1)
