# The programs and their modules lie together.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

include_directories(${CMAKE_CURRENT_SOURCE_DIR})
add_library(benchmarkSupport STATIC support/childProcess.cpp support/results.cpp)
target_link_libraries(benchmarkSupport PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(benchmarkSupport PUBLIC tensorhold fmt::fmt-header-only CLI11::CLI11 Threads::Threads)
# GCC 12 sees an overlap in std::string's operator+ that is not there, when it inlines CLI11.
target_compile_options(benchmarkSupport INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>)

file(GLOB sources CONFIGURE_DEPENDS pool/*.cpp)
add_executable(poolBenchmark ${sources})
target_include_directories(poolBenchmark PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(poolBenchmark PRIVATE benchmarkSupport ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS copy/*.cpp)
add_executable(copyBenchmark ${sources})
target_link_libraries(copyBenchmark PRIVATE benchmarkSupport CUDA::cudart_static)
configure_file(copy/torch_peer.py torch_peer.py COPYONLY)

add_executable(groupBenchmark group/main.cpp)
target_link_libraries(groupBenchmark PRIVATE benchmarkSupport)

# Each source in this folder is a Google Benchmark program.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE benchmarkSupport benchmark::benchmark)
endforeach()

# Whatever poolBenchmark needs of the CUDA runtime or a peer's library is a module that it loads from beside itself.
function(add_benchmark_module name source)
    add_library(${name} MODULE pool/modules/${source})
    set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

add_benchmark_module(cudaPeer cudaPeer.cpp)
target_link_libraries(cudaPeer PRIVATE CUDA::cudart_static)

if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
add_benchmark_module(fillKernel fillKernel.cu)
set_target_properties(fillKernel PROPERTIES CUDA_ARCHITECTURES "80-real;90-real;100" CUDA_STANDARD 17)

add_executable(sparseBenchmark sparse/main.cpp sparse/kernels.cu)
target_link_libraries(sparseBenchmark PRIVATE benchmarkSupport ${CMAKE_DL_LIBS})
set_target_properties(sparseBenchmark PROPERTIES CUDA_ARCHITECTURES "80-real;90-real;100" CUDA_STANDARD 20)

# PyTorch and RMM come as Python packages. Only their headers and libraries are used, and neither is imported.
execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
    OUTPUT_VARIABLE python_path ERROR_QUIET)
list(PREPEND python_path ${PROJECT_SOURCE_DIR}/.tools/peers)
find_path(torch_site torch/lib/libc10_cuda.so PATHS ${python_path} NO_DEFAULT_PATH NO_CACHE)
find_path(rmm_site librmm_cu13-26.10.0.dist-info/METADATA PATHS ${python_path} NO_DEFAULT_PATH NO_CACHE)

if(torch_site)
    set(torch ${torch_site}/torch)
    foreach(module IN ITEMS torchPeer torchReplay)
        add_benchmark_module(${module} ${module}.cpp)
        target_include_directories(${module} SYSTEM PRIVATE ${torch}/include)
        target_link_libraries(${module}
            PRIVATE tensorhold_cuda_headers ${torch}/lib/libc10_cuda.so ${torch}/lib/libc10.so)
    endforeach()
    target_include_directories(torchReplay PRIVATE ${PROJECT_SOURCE_DIR}/cli)
    target_link_libraries(torchReplay PRIVATE tensorhold)
else()
    message(STATUS "PyTorch is skipped in the benchmark: python3 has no CUDA build of torch 2.11")
endif()
if(rmm_site)
    add_benchmark_module(rmmPeer rmmPeer.cpp)
    # RMM brings its own CCCL, which must come before the toolkit's.
    target_include_directories(rmmPeer SYSTEM BEFORE
        PRIVATE ${rmm_site}/librmm/include/rapids ${rmm_site}/librmm/include ${rmm_site}/rapids_logger/include)
    # Clang cannot parse RMM's headers, so clang-tidy must not see this file.
    set_target_properties(rmmPeer PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    # Its libraries are small, and with copies of them the build folder runs on a machine without RMM.
    foreach(library IN ITEMS librmm/lib64/librmm.so rapids_logger/lib64/librapids_logger.so)
        cmake_path(GET library FILENAME name)
        configure_file(${rmm_site}/${library} ${name} COPYONLY)
        target_link_libraries(rmmPeer PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name})
    endforeach()
    target_link_libraries(rmmPeer PRIVATE CUDA::cudart_static)
else()
    message(STATUS "RMM is skipped in the benchmark: run scripts/provide.sh peers for librmm-cu13 26.10.0")
endif()
