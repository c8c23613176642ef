# A program that links with_faults has its calls of the system and of CUDA go through wrappers.c.
set(wrappers ${CMAKE_CURRENT_LIST_DIR}/wrappers.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrappers})
file(READ ${wrappers} text)
string(REGEX MATCHALL "\nWRAP[A-Z_]*\\([A-Za-z_]+" wrapped "${text}")
list(TRANSFORM wrapped REPLACE ".*\\(" LINKER:--wrap=)
add_library(with_faults INTERFACE)
target_link_libraries(with_faults INTERFACE faults_helpers)
target_link_options(with_faults INTERFACE ${wrapped} LINKER:--undefined=__wrap_malloc)

target_link_libraries(faults_table_test PRIVATE with_faults table_helpers)
target_link_libraries(faults_calls_test PRIVATE with_faults table_helpers store_helpers)
target_link_libraries(faults_server_test PRIVATE with_faults table_helpers store_helpers server_helpers)
target_link_libraries(faults_command_test PRIVATE with_faults with_commands store_helpers)
target_link_libraries(limits_test PRIVATE with_faults table_helpers store_helpers server_helpers)

add_test(NAME faults_listed/cpu COMMAND ${CMAKE_CURRENT_LIST_DIR}/listed_test.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(faults_listed/cpu PROPERTIES LABELS cpu)

if(HOTKEEL_CLUSTER)
  hotkeel_job_program(faults/faults_job.c "openshmem-memory-2" "")
  target_link_libraries(faults_job PRIVATE with_faults table_helpers)
endif()
