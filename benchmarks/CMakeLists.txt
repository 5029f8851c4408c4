# The programs and their modules lie together.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

include_directories(${CMAKE_CURRENT_SOURCE_DIR})
add_library(benchmarkSupport STATIC support/childProcess.cpp)
target_link_libraries(benchmarkSupport PUBLIC tensorhold fmt::fmt-header-only CLI11::CLI11 Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS pool/*.cpp)
add_executable(poolBenchmark ${sources})
target_include_directories(poolBenchmark PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(poolBenchmark PRIVATE benchmarkSupport ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS copy/*.cpp)
add_executable(copyBenchmark ${sources})
target_link_libraries(copyBenchmark PRIVATE benchmarkSupport CUDA::cudart_static)
configure_file(copy/torch_peer.py torch_peer.py COPYONLY)

add_executable(groupBenchmark group/main.cpp)
target_link_libraries(groupBenchmark PRIVATE tensorhold fmt::fmt-header-only)

# Put before a command, this keeps a copy of what it prints. A failure is noted there, and the other programs still run.
set(tables ${PROJECT_BINARY_DIR}/figures.md)
set(keep bash -c [[("$@" || echo "FAILED: $*") | tee --append "$0"]] ${tables})

# Each source in this folder is a Google Benchmark program.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(run_programs)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM program)
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE tensorhold benchmark::benchmark_main)
    list(APPEND run_programs
        COMMAND ${keep} $<TARGET_FILE:${program}> --benchmark_repetitions=9 --benchmark_min_time=0.1
            --benchmark_enable_random_interleaving=true --benchmark_report_aggregates_only=true)
endforeach()

# Whatever poolBenchmark needs of the CUDA runtime or a peer's library is a module that it loads from beside itself.
function(add_benchmark_module name source)
    add_library(${name} MODULE ${ARGN} pool/modules/${source})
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
target_link_libraries(sparseBenchmark PRIVATE tensorhold fmt::fmt-header-only ${CMAKE_DL_LIBS})
set_target_properties(sparseBenchmark PROPERTIES CUDA_ARCHITECTURES "80-real;90-real;100" CUDA_STANDARD 20)

# PyTorch and RMM come as Python packages. Only their headers and libraries are used, and neither is imported.
execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
    OUTPUT_VARIABLE python_path ERROR_QUIET)
find_path(TENSORHOLD_TORCH_SITE torch/lib/libc10_cuda.so PATHS ${python_path} NO_DEFAULT_PATH)
find_path(TENSORHOLD_RMM_SITE librmm/lib64/librmm.so PATHS ${python_path} NO_DEFAULT_PATH)
find_path(TENSORHOLD_RAPIDS_LOGGER_SITE rapids_logger/lib64/librapids_logger.so PATHS ${python_path} NO_DEFAULT_PATH)

set(peers)
if(TENSORHOLD_TORCH_SITE)
    set(torch ${TENSORHOLD_TORCH_SITE}/torch)
    list(APPEND peers torchPeer)
    add_benchmark_module(torchPeer torchPeer.cpp EXCLUDE_FROM_ALL)
    target_include_directories(torchPeer SYSTEM PRIVATE ${torch}/include)
    target_link_libraries(torchPeer PRIVATE tensorhold_cuda_headers ${torch}/lib/libc10_cuda.so ${torch}/lib/libc10.so)
else()
    message(STATUS "PyTorch is skipped in the benchmark: python3 has no CUDA build of torch 2.11")
endif()
if(TENSORHOLD_RMM_SITE AND TENSORHOLD_RAPIDS_LOGGER_SITE)
    set(rmm ${TENSORHOLD_RMM_SITE}/librmm)
    set(logger ${TENSORHOLD_RAPIDS_LOGGER_SITE}/rapids_logger)
    list(APPEND peers rmmPeer)
    add_benchmark_module(rmmPeer rmmPeer.cpp EXCLUDE_FROM_ALL)
    # RMM brings its own CCCL, which must come before the toolkit's.
    target_include_directories(rmmPeer SYSTEM BEFORE PRIVATE ${rmm}/include/rapids ${rmm}/include ${logger}/include)
    # Clang cannot parse RMM's headers, so clang-tidy must not see this file.
    set_target_properties(rmmPeer PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    target_compile_definitions(rmmPeer PRIVATE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
    target_link_libraries(rmmPeer
        PRIVATE ${rmm}/lib64/librmm.so ${logger}/lib64/librapids_logger.so CUDA::cudart_static)
else()
    message(STATUS "RMM is skipped in the benchmark: python3 has no librmm-cu13 25.10")
endif()

# Each peer is built apart, so that a version whose interface has changed is skipped and stops nothing else.
set(build_peers)
foreach(peer IN LISTS peers)
    list(APPEND build_peers
        COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target ${peer}
            || ${CMAKE_COMMAND} -E rm -f ${CMAKE_CURRENT_BINARY_DIR}/${peer}.so)
endforeach()

set(run_python)
if(TARGET tensorhold_python)
    foreach(script IN ITEMS exchange.py residency.py models.py "loading.py;--folder;${CMAKE_CURRENT_BINARY_DIR}")
        list(APPEND run_python
            COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
                TENSORHOLD_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache CUDA_HOME=${CUDAToolkit_BIN_DIR}/..
                ${keep} ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/python/${script})
    endforeach()
endif()

set(chart ${PROJECT_BINARY_DIR}/figures.svg)
add_custom_target(bench
    COMMAND ${CMAKE_COMMAND} -E rm -f ${tables} ${chart}
    ${build_peers}
    ${run_programs}
    COMMAND ${keep} $<TARGET_FILE:poolBenchmark>
    COMMAND ${keep} $<TARGET_FILE:copyBenchmark>
    COMMAND ${keep} $<TARGET_FILE:groupBenchmark>
    COMMAND ${keep} $<TARGET_FILE:sparseBenchmark>
    ${run_python}
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/chart/chart.py ${tables} ${chart}
    COMMAND bash -c [[! grep FAILED: "$0"]] ${tables}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    USES_TERMINAL VERBATIM)
add_dependencies(bench cudaPeer fillKernel)
if(TARGET tensorhold_python)
    add_dependencies(bench tensorhold_python)
endif()
