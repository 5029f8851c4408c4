# Looks for the dependencies as the build will, and writes the names of those it cannot find to missing.txt.
cmake_minimum_required(VERSION 3.25)
project(probe LANGUAGES CXX)

include(../../cmake/CudaToolkit.cmake)
tensorhold_prefer_cuda_13(${PROJECT_SOURCE_DIR}/../../.tools/cuda/bin)
find_package(CUDAToolkit 13 QUIET)
foreach(package IN LISTS PACKAGES)
    find_package(${package} QUIET)
endforeach()

file(WRITE ${PROJECT_BINARY_DIR}/missing.txt "")
foreach(package IN LISTS PACKAGES ITEMS CUDAToolkit)
    if(NOT ${package}_FOUND)
        file(APPEND ${PROJECT_BINARY_DIR}/missing.txt "${package}\n")
    endif()
endforeach()
