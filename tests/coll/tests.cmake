if(NOT HOTKEEL_CLUSTER)
  return()
endif()

# A lone PE has no wiring, and in shared memory the transports differ only in how they start.
set(every_way openshmem-memory-1 openshmem-memory-11 openshmem-mixed-5 mpi-memory-1 mpi-memory-8 mpi-tcp-3 mpi-mixed-11)
foreach(pes 2 3 5 8)
  list(APPEND every_way openshmem-memory-${pes} openshmem-tcp-${pes})
endforeach()
hotkeel_job_program(coll/collectives_job.c "openshmem-memory-3;openshmem-memory-8;openshmem-tcp-2;mpi-mixed-5"
                    "${every_way}")
hotkeel_job_program(coll/engine_job.c "openshmem-memory-3;mpi-tcp-2"
                    "openshmem-memory-1;openshmem-memory-2;openshmem-tcp-5;mpi-mixed-8")

hotkeel_python_job(coll/python_job.py "openshmem-memory-3" "openshmem-memory-1;openshmem-tcp-2;mpi-mixed-5")

foreach(program life life-hidden)
  add_executable(${program} coll/life.c)
  target_link_libraries(${program} PRIVATE hotkeel_cluster open_mpi)
endforeach()
file(CONFIGURE OUTPUT hide_end.map CONTENT "{ local: _end; };")
target_link_options(life-hidden PRIVATE LINKER:--version-script,${CMAKE_CURRENT_BINARY_DIR}/hide_end.map)
set(life_test ${PROJECT_SOURCE_DIR}/tests/coll/life_test.sh $<TARGET_FILE:life>)
add_test(NAME cluster_life/cpu COMMAND ${life_test} endings)
add_test(NAME cluster_life/more COMMAND ${life_test} more CONFIGURATIONS matrix)
add_test(NAME cluster_life/50-from-c COMMAND ${life_test} launches $<TARGET_FILE:life> clean CONFIGURATIONS matrix)
set(rare_life cluster_life/more cluster_life/50-from-c)
if(HOTKEEL_PYTHON AND NOT HOTKEEL_SANITIZE)
  add_test(NAME cluster_life/50-from-python CONFIGURATIONS matrix COMMAND ${life_test} launches ${Python_EXECUTABLE} -c
           "from hotkeel import cluster as c\nif c.allreduce(1) == c.size() and not c.rank(): print(c.info()['transport'])")
  add_test(NAME cluster_life/python CONFIGURATIONS matrix COMMAND ${life_test} python ${Python_EXECUTABLE})
  list(APPEND rare_life cluster_life/50-from-python cluster_life/python)
endif()
set_tests_properties(cluster_life/cpu PROPERTIES LABELS cpu)
set_tests_properties(${rare_life} PROPERTIES LABELS matrix)
set_tests_properties(cluster_life/cpu ${rare_life} PROPERTIES ENVIRONMENT "${job_environment}" TIMEOUT 300)
