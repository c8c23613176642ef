# Each FOLDER/NAME_job.c is a program that runs under oshrun. The tests of the "matrix" configuration, which CI runs
# (ctest -C matrix -L matrix), add other combinations of transport, wiring and number of PEs.
add_library(test_pe STATIC coll/pe.c)
target_link_libraries(test_pe PUBLIC hotkeel_cluster_internal test_support)

# Open MPI keeps memory until exit.
set(job_environment OSHRUN=${OSHRUN} PYTHONPATH=${PROJECT_BINARY_DIR}/python
                    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1)

if(HOTKEEL_SANITIZE) # OpenSHMEM's usual place is in the shadow memory, so the library would use MPI.
  list(APPEND job_environment OMPI_MCA_sshmem_base_start_address=0x300000000000)
endif()

# Registers NAME/TRANSPORT-WIRING-PES, which runs the command given. `label` is cpu, gpu or matrix.
function(hotkeel_job name label transport wiring pes)
  set(test ${name}/${transport}-${wiring}-${pes})
  set(device cpu)
  set(only "")
  if(label STREQUAL "gpu")
    set(device cuda)
    set(test ${test}-cuda)
  elseif(label STREQUAL "matrix")
    set(only CONFIGURATIONS matrix)
  endif()
  add_test(NAME ${test} COMMAND ${PROJECT_SOURCE_DIR}/tests/coll/launch ${transport} ${wiring} ${pes} ${ARGN} ${only})
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "${job_environment};HOTKEEL_DEVICE=${device}" LABELS ${label}
                                          SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

# Runs a command on the CPU in the `everyday` ways, each TRANSPORT-WIRING-PES, and in the first of them on a GPU.
# `others` are for the matrix.
function(hotkeel_jobs name everyday others)
  list(REMOVE_ITEM others ${everyday})
  list(GET everyday 0 gpu)
  set(cpu ${everyday})
  set(matrix ${others})
  foreach(label cpu gpu matrix)
    foreach(way ${${label}})
      string(REPLACE - ";" way ${way})
      hotkeel_job(${name} ${label} ${way} ${ARGN})
    endforeach()
  endforeach()
endfunction()

# The same for a C program, with any further sources.
function(hotkeel_job_program source everyday others)
  get_filename_component(program ${source} NAME_WE)
  add_executable(${program} ${source} ${ARGN})
  target_link_libraries(${program} PRIVATE test_pe)
  hotkeel_jobs(${program} "${everyday}" "${others}" $<TARGET_FILE:${program}>)
endfunction()

# And for a file of pytest tests, which every PE runs.
function(hotkeel_python_job source everyday others)
  if(NOT HOTKEEL_PYTHON)
    return()
  endif()
  get_filename_component(name ${source} NAME_WE)
  set(preload "")
  if(HOTKEEL_SANITIZE MATCHES "address")
    execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan
                    OUTPUT_STRIP_TRAILING_WHITESPACE)
    set(preload env LD_PRELOAD=${asan}:libstdc++.so.6)
  endif()
  hotkeel_jobs(${name} "${everyday}" "${others}" ${preload} ${Python_EXECUTABLE} -m pytest -qx -p no:cacheprovider
               -p no:hypothesispytest ${PROJECT_SOURCE_DIR}/tests/${source})
endfunction()
