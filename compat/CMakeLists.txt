add_library(tensorhold_compat INTERFACE)
add_library(tensorhold::compat ALIAS tensorhold_compat)
set_target_properties(tensorhold_compat PROPERTIES EXPORT_NAME compat)
target_include_directories(tensorhold_compat INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# The static runtime is what nvcc links by default.
target_link_libraries(tensorhold_compat INTERFACE tensorhold CUDA::cudart_static)
