# Shared by the build, the installed package and scripts/probe.

# Debian 12's CMake needs help with CUDA 13. It fails on a toolkit without nvToolsExt, and lacks nvcc's flag for C++20.
# Both mends are global, since an enclosing project needs them too.
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25 AND CMAKE_VERSION VERSION_LESS 3.26)
    if(NOT TARGET CUDA::nvToolsExt)
        add_library(CUDA::nvToolsExt INTERFACE IMPORTED GLOBAL)
    endif()
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
endif()

# CMake takes the first nvcc that it meets, whatever its version. This points CUDAToolkit_ROOT at the first that is
# version 13, unless the user has chosen one. `fallback` is the folder with nvcc to try last.
function(tensorhold_prefer_cuda_13 fallback)
    if(CUDAToolkit_ROOT OR DEFINED ENV{CUDAToolkit_ROOT} OR CUDAToolkit_BIN_DIR OR CMAKE_CUDA_COMPILER)
        return()
    endif()
    string(REPLACE ":" ";" path "$ENV{PATH}")
    file(GLOB usual /usr/local/cuda/bin /usr/local/cuda-13*/bin /opt/cuda/bin)
    foreach(folder IN LISTS path usual ITEMS "$ENV{CUDA_PATH}/bin" "$ENV{CUDA_HOME}/bin" "${fallback}")
        if(EXISTS "${folder}/nvcc")
            execute_process(COMMAND "${folder}/nvcc" --version OUTPUT_VARIABLE version ERROR_QUIET)
            if(version MATCHES "release 13\\.")
                get_filename_component(root "${folder}/.." ABSOLUTE)
                set(CUDAToolkit_ROOT "${root}" PARENT_SCOPE)
                return()
            endif()
        endif()
    endforeach()
endfunction()

# Gives `target` the toolkit's headers without any of its libraries.
function(tensorhold_use_cuda_headers target)
    list(GET CUDAToolkit_INCLUDE_DIRS 0 headers)
    target_include_directories(${target} SYSTEM INTERFACE "${headers}" "${headers}/cccl")
endfunction()
