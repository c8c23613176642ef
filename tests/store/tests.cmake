target_compile_definitions(store_helpers PUBLIC XXH_INLINE_ALL FIXTURES="${CMAKE_CURRENT_LIST_DIR}/fixtures")
target_include_directories(store_helpers SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR})
target_link_options(replace_test PRIVATE LINKER:--wrap=pwrite,--wrap=fsync,--wrap=renameat,--wrap=openat)
