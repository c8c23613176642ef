# The Python tests, once for each back end, on the package in the build folder.
if(NOT HOTKEEL_PYTHON)
  return()
endif()

set(python_environment PYTHONPATH=${PROJECT_BINARY_DIR}/python HOTKEEL_BUILD=${PROJECT_BINARY_DIR})
set(selection "")
if(HOTKEEL_SANITIZE MATCHES "address")
  # The interpreter is not instrumented, and keeps memory until exit by design.
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND python_environment "LD_PRELOAD=${asan} libstdc++.so.6" PYTHONMALLOC=malloc
       ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1)
  set(selection -m "not slow")
endif()

set(HOTKEEL_TORCH_PYTHON "" CACHE FILEPATH "Another Python, for the tests that need PyTorch")

function(hotkeel_pytest name label device)
  set(python Python::Interpreter)
  if(HOTKEEL_TORCH_PYTHON AND name MATCHES "torch")
    set(python ${HOTKEEL_TORCH_PYTHON})
  endif()
  add_test(NAME ${name} COMMAND ${python} -m pytest -q -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${python_environment};HOTKEEL_DEVICE=${device}" LABELS ${label}
                                          SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# A test that needs an optional library has it in its name, so each library passes or is skipped by itself.
function(hotkeel_python_tests label device)
  hotkeel_pytest(python/${device} ${label} ${device} tests/python -k "not (torch or jax or cupy)" ${selection})
  foreach(library ${ARGN})
    hotkeel_pytest(python-${library}/${device} ${label} ${device} tests/python -k ${library} --needs ${library}
                   ${selection})
  endforeach()
endfunction()

hotkeel_python_tests(cpu cpu torch jax)
hotkeel_python_tests(gpu cuda torch jax cupy)

# Tables on a server, which print otherwise and cannot be copied.
set(tcp_suites table embedding)
set(socket_suites ordered ordered_model)
foreach(door tcp socket)
  list(TRANSFORM ${door}_suites REPLACE ".+" "tests/python/test_\\0.py")
  hotkeel_pytest(python/${door} cpu cpu --door ${door} tests/python/test_model.py ${${door}_suites}
                 -k "not (torch or jax or cupy or printing or copies)" ${selection})
endforeach()

if(NOT HOTKEEL_SANITIZE)
  hotkeel_pytest(package/cpu cpu cpu tests/package -m "not slow")
  if(HOTKEEL_TORCH_PYTHON)
    hotkeel_pytest(docs-torch/cpu cpu cpu tests/package/test_docs.py tests/package/test_references.py
                   -k "test_python and (embeddings or python.md or torch)")
  endif()
endif()
