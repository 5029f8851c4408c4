# Another project's use of Tensorhold: installed, or as a subproject if TENSORHOLD_SOURCE names its folder.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(TENSORHOLD_SOURCE)
    add_subdirectory(${TENSORHOLD_SOURCE} tensorhold EXCLUDE_FROM_ALL)
else()
    set(WANTED_VERSION 0.2 CACHE STRING "The version to ask for")
    find_package(tensorhold ${WANTED_VERSION} REQUIRED ${COMPONENTS})
endif()

# Keeps every library that the targets pass on, used or not, where the test can see it.
add_link_options(LINKER:--no-as-needed)

add_executable(plain plain.cpp)
target_link_libraries(plain PRIVATE tensorhold::tensorhold)
target_compile_definitions(plain PRIVATE WITHOUT_COMPAT)

add_executable(compat compat.cpp)
target_link_libraries(compat PRIVATE tensorhold::compat)

if(COMPONENTS STREQUAL "torch")
    add_executable(withTorch withTorch.cpp)
    target_link_libraries(withTorch PRIVATE tensorhold::torch)
endif()

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)
add_library(kernel OBJECT kernel.cu)
target_link_libraries(kernel PRIVATE tensorhold::tensorhold)
