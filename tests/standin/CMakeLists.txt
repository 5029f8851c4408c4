# A libcuda.so.1 that needs no GPU. Never installed.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorhold_standin SHARED ${sources})
target_include_directories(tensorhold_standin PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src
    ${PROJECT_SOURCE_DIR}/include)
# Too slow otherwise, under a sanitizer.
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(backupKernels.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(tensorhold_standin PRIVATE ${TENSORHOLD_COMMON_HEADERS})
target_link_libraries(tensorhold_standin PRIVATE tensorhold_cuda_headers Threads::Threads)
set_target_properties(tensorhold_standin PROPERTIES
    OUTPUT_NAME cuda
    SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)

# Links to "libcuda.so.1" without a run path, so that the environment picks the stand-in or the real driver.
add_library(tensorhold_test_driver INTERFACE)
target_link_options(tensorhold_test_driver INTERFACE "-L${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(tensorhold_test_driver INTERFACE -l:libcuda.so.1)
add_dependencies(tensorhold_test_driver tensorhold_standin)

# For LD_PRELOAD, under PyTorch.
add_library(tensorhold_standin_runtime MODULE runtime/libraries.cpp runtime/nccl.cpp runtime/runtime.cpp)
target_link_libraries(tensorhold_standin_runtime PRIVATE tensorhold_cuda_headers tensorhold_test_driver)
