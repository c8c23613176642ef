target_compile_definitions(snapshot_test PRIVATE XXH_INLINE_ALL FIXTURES="${CMAKE_CURRENT_LIST_DIR}/fixtures")
target_include_directories(snapshot_test SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_options(replace_test PRIVATE LINKER:--wrap=pwrite,--wrap=fsync,--wrap=renameat,--wrap=openat)
