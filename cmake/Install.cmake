# What `cmake --install` gives a C program: headers, libraries, the command, hotkeel.pc and a CMake package.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS hotkeel hotkeel_static hotkeel_command)
install(DIRECTORY include/ TYPE INCLUDE PATTERN hotkeel_cluster.h EXCLUDE)

# The static library's users link the CUDA runtime themselves, from where this build found it.
set(static_needs -pthread -lm)
if(HOTKEEL_CUDA)
  list(APPEND static_needs -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt)
endif()
list(JOIN static_needs " " static_flags)

# Both descriptions find the rest from their own place, so an installed tree can move.
set(pc_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pc_to_include ${pc_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/hotkeel.pc.in hotkeel.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/hotkeel.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hotkeel)
configure_package_config_file(cmake/hotkeel-config.cmake.in hotkeel-config.cmake INSTALL_DESTINATION ${package_dir}
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR NO_SET_AND_CHECK_MACRO
                              NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(hotkeel-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/hotkeel-config.cmake ${PROJECT_BINARY_DIR}/hotkeel-config-version.cmake
        DESTINATION ${package_dir})
