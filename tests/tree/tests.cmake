target_link_libraries(tree_helpers PUBLIC table_helpers)

foreach(isa base avx2)
  hotkeel_test(tree_model_test ${isa} cpu HOTKEEL_DEVICE=cpu HOTKEEL_ISA=${isa})
endforeach()
hotkeel_test(tree_hard_cases_test threads cpu HOTKEEL_DEVICE=cpu HOTKEEL_THREADS=5)
