include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tensorhold EXPORT tensorholdTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Only the wheel's PyTorch shim needs detail/interop/framework.
install(DIRECTORY include/ TYPE INCLUDE PATTERN framework EXCLUDE)
install(FILES LICENSE TYPE DOC)

# A folder of their own keeps these headers from shadowing TensorRT-LLM's for those who do not ask for them.
set(compat_headers ${CMAKE_INSTALL_INCLUDEDIR}/tensorhold-compat)
install(TARGETS tensorhold_compat EXPORT tensorholdTargets INCLUDES DESTINATION ${compat_headers})
install(DIRECTORY compat/include/ DESTINATION ${compat_headers})

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
foreach(program IN ITEMS tensorhold_cli tensorhold_doctor_group)
    if(TARGET ${program})
        set_property(TARGET ${program} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
        install(TARGETS ${program})
    endif()
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/tensorhold)
set(generated ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/tensorholdConfig.cmake.in ${generated}/tensorholdConfig.cmake
    INSTALL_DESTINATION ${package})
# Before 1.0, a minor release may change the interface.
write_basic_package_version_file(${generated}/tensorholdConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT tensorholdTargets NAMESPACE tensorhold:: DESTINATION ${package})
install(FILES ${generated}/tensorholdConfig.cmake ${generated}/tensorholdConfigVersion.cmake cmake/CudaToolkit.cmake
    cmake/Torch.cmake DESTINATION ${package})

# Its paths are relative, so that the prefix can be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tensorhold.pc.in ${generated}/tensorhold.pc @ONLY)
install(FILES ${generated}/tensorhold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
