if(NOT HOTKEEL_CLUSTER)
  return()
endif()

hotkeel_job_program(cluster/table_job.c "openshmem-memory-3;openshmem-tcp-2"
                    "openshmem-memory-1;openshmem-memory-8;mpi-tcp-3;mpi-mixed-5")
target_link_libraries(table_job PRIVATE table_helpers)
hotkeel_job(table_job_mixed gpu openshmem memory 3 env TEST_MIXED=1 $<TARGET_FILE:table_job>)
hotkeel_python_job(cluster/table_python_job.py "openshmem-memory-3" "openshmem-memory-1;openshmem-tcp-2")

# The tables' own suites again, on sharded tables.
add_library(sharded_redirect OBJECT cluster/redirect.c)
target_link_libraries(sharded_redirect PUBLIC test_pe)
foreach(suite table/table_model tree/tree_model table/table_linearizable table/table_readers table/table_pool)
  get_filename_component(folder ${suite} DIRECTORY)
  get_filename_component(name ${suite} NAME)
  set(program sharded_${name})
  add_executable(${program} ${suite}_test.c)
  target_link_libraries(${program} PRIVATE sharded_redirect ${folder}_helpers)
  target_link_options(${program} PRIVATE LINKER:--wrap=hk_table_create,--wrap=main)
  set(path $<TARGET_FILE:${program}>)
  hotkeel_job(${program} cpu openshmem memory 3 env TEST_LIGHT=1 ${path})
  hotkeel_job(${program} matrix openshmem tcp 3 env TEST_LIGHT=1 TEST_OWNERS=others ${path})
  if(name MATCHES "model") # On a GPU, the others also capture graphs.
    hotkeel_job(${program} matrix mpi mixed 5 ${path})
    hotkeel_job(${program}_one_owner matrix openshmem memory 2 env TEST_LIGHT=1 TEST_OWNERS=last ${path})
    hotkeel_job(${program} gpu openshmem memory 3 env TEST_LIGHT=1 TEST_MIXED=1 ${path})
  endif()
endforeach()
hotkeel_job(sharded_table_model_ordered matrix openshmem memory 3 env TEST_LIGHT=1 TEST_ORDERED=1
            $<TARGET_FILE:sharded_table_model>)
if(HOTKEEL_PYTHON AND NOT HOTKEEL_SANITIZE)
  set(pytest ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/cluster/python_suites.py -qx -p no:cacheprovider)
  set(suites ${PROJECT_SOURCE_DIR}/tests/python)
  hotkeel_job(sharded_python_model matrix openshmem tcp 2 ${pytest} ${suites}/test_model.py)
  hotkeel_job(sharded_python_ordered matrix openshmem memory 2 ${pytest} ${suites}/test_ordered_model.py
              ${suites}/test_ordered.py -k "not copies")
endif()

add_executable(deaths cluster/deaths.c)
target_link_libraries(deaths PRIVATE test_pe table_helpers)
target_link_options(deaths PRIVATE LINKER:--wrap=hk_table_visit)
set(deaths_test ${PROJECT_SOURCE_DIR}/tests/cluster/deaths_test.sh $<TARGET_FILE:deaths>)
add_test(NAME sharded_deaths/cpu COMMAND ${deaths_test} memory die-saving die-reading)
add_test(NAME sharded_deaths/tcp COMMAND ${deaths_test} tcp die-saving die-reading CONFIGURATIONS matrix)
set_tests_properties(sharded_deaths/cpu PROPERTIES LABELS cpu)
set_tests_properties(sharded_deaths/tcp PROPERTIES LABELS matrix)
set_tests_properties(sharded_deaths/cpu sharded_deaths/tcp PROPERTIES TIMEOUT 300
                     ENVIRONMENT "${job_environment};HOTKEEL_DEVICE=cpu")
