add_executable(quickstart quickstart/quickstart.cpp)
target_link_libraries(quickstart PRIVATE tensorhold::tensorhold)

enable_language(C)
add_executable(sleep_from_c c/sleep.c)
target_link_libraries(sleep_from_c PRIVATE tensorhold::tensorhold)
set_target_properties(sleep_from_c PROPERTIES UNITY_BUILD OFF)

if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)

# The sanitizers do not work with the CUDA runtime.
if(NOT TENSORHOLD_SANITIZE)
    add_executable(kv_cache kv_cache/kvCache.cu)
    target_link_libraries(kv_cache PRIVATE tensorhold::tensorhold)
endif()

if(MPI_CXX_FOUND)
    add_executable(all_reduce all_reduce/allReduce.cu)
    target_link_libraries(all_reduce PRIVATE tensorhold::tensorhold MPI::MPI_CXX)
endif()

get_directory_property(programs BUILDSYSTEM_TARGETS)
add_custom_target(examples)
add_dependencies(examples ${programs})
