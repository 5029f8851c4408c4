cmake_minimum_required(VERSION 3.25)
project(tensorhold VERSION 0.2.0 DESCRIPTION "The tensor memory runtime for GPU inference engines" LANGUAGES CXX)

option(TENSORHOLD_BUILD_CLI "Build the tensorhold command" ${PROJECT_IS_TOP_LEVEL})
option(TENSORHOLD_INSTALL "Install the headers and the CMake package too" ${PROJECT_IS_TOP_LEVEL})
option(TENSORHOLD_BUILD_TESTS "Build the tests and the stand-in driver" OFF)
option(TENSORHOLD_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TENSORHOLD_BUILD_PYTHON "Build the Python package" OFF)
set(TENSORHOLD_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize= takes them: address,undefined or thread")

if(TENSORHOLD_BUILD_TESTS)
    # They run the command, and install the build.
    set(TENSORHOLD_BUILD_CLI ON)
    set(TENSORHOLD_INSTALL ON)
endif()

if(PROJECT_IS_TOP_LEVEL)
    if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
    endif()
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
    # Programs find the libraries by relative paths, so a build folder can be copied to another machine.
    set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
    set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
    set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# A unity build takes half the time from clean. Whoever builds the tests is editing, so the library is then compiled file
# by file all the same: an edit rebuilds little of it, and a missing include shows.
set(TENSORHOLD_LIBRARY_UNITY_BUILD ${CMAKE_UNITY_BUILD})
if(NOT DEFINED CMAKE_UNITY_BUILD)
    set(CMAKE_UNITY_BUILD ON)
    set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
    if(NOT TENSORHOLD_BUILD_TESTS)
        set(TENSORHOLD_LIBRARY_UNITY_BUILD ON)
    endif()
endif()

include(cmake/Dependencies.cmake)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")
# Clang has this warning too, but not for the sources that a unity build includes.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wunused-const-variable=1>)
if(CMAKE_UNITY_BUILD)
    # GCC would take the included sources for headers.
    add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
    # GCC lets inlining grow a large file by only 40%, which would leave calls in the pool's fast path.
    add_compile_options($<$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<NOT:$<CONFIG:Debug>>>:--param=inline-unit-growth=100>)
endif()
if(TENSORHOLD_SANITIZE)
    set(sanitize -fsanitize=${TENSORHOLD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize}>")
    add_link_options(${sanitize})
endif()

# Most of a source's compile time goes to these.
set(TENSORHOLD_COMMON_HEADERS <algorithm> <array> <atomic> <chrono> <cmath> <functional> <map> <memory> <mutex>
    <optional> <span> <sstream> <string> <thread> <unordered_map> <vector>)

add_subdirectory(src)
add_subdirectory(compat)
include(cmake/Torch.cmake)
tensorhold_add_torch_target(GLOBAL)
if(TENSORHOLD_BUILD_CLI)
    add_subdirectory(cli)
endif()
if(PROJECT_IS_TOP_LEVEL AND TENSORHOLD_BUILD_TESTS)
    add_subdirectory(examples)
elseif(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
    # The target `examples` builds them.
    add_subdirectory(examples EXCLUDE_FROM_ALL)
endif()

if(TENSORHOLD_BUILD_TESTS OR TENSORHOLD_BUILD_PYTHON)
    include(cmake/Python.cmake)
endif()
if(TENSORHOLD_BUILD_PYTHON)
    add_subdirectory(python)
endif()
if(SKBUILD)
    include(cmake/Wheel.cmake)
elseif(TENSORHOLD_INSTALL)
    include(cmake/Install.cmake)
else()
    # The enclosing project's programs need this much to run.
    install(TARGETS tensorhold LIBRARY NAMELINK_SKIP)
endif()
if(TENSORHOLD_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
if(TENSORHOLD_BUILD_BENCHMARKS)
    add_subdirectory(benchmarks)
endif()
