set(wrapped malloc calloc realloc aligned_alloc strdup free mmap munmap)
if(HOTKEEL_CUDA)
  list(APPEND wrapped cudaMalloc cudaHostAlloc cudaMallocFromPoolAsync cudaFree cudaFreeHost cudaFreeAsync
                      cudaMemPoolTrimTo)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(table_allocation_test PRIVATE ${wrapped})
