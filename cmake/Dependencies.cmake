include(${CMAKE_CURRENT_LIST_DIR}/CudaToolkit.cmake)
tensorhold_prefer_cuda_13(${PROJECT_SOURCE_DIR}/.tools/cuda/bin)
find_package(CUDAToolkit 13)
if(NOT CUDAToolkit_FOUND)
    message(FATAL_ERROR "Tensorhold needs CUDA Toolkit 13. Set CUDAToolkit_ROOT to its folder, or run "
        "scripts/provide.sh in a checkout to install it into .tools/cuda, and then configure with --fresh.")
endif()
if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()

# Imported, so that the installed package names it and defines it anew from the consumer's toolkit.
add_library(tensorhold::cuda_headers INTERFACE IMPORTED GLOBAL)
tensorhold_use_cuda_headers(tensorhold::cuda_headers)
add_library(tensorhold_cuda_headers ALIAS tensorhold::cuda_headers)

find_package(Threads REQUIRED)

include(FetchContent)

# Finds `package`, in the version `oldest_<package>` or later, or else fetches the release `tag` of a repository on GitHub
# and builds it with the given NAME=VALUE options. Nothing fetched is installed with Tensorhold, so it is built static.
# Does nothing where an enclosing project already has `target`. `debian` is the package that spares the fetching.
function(tensorhold_require package target debian repository tag)
    if(NOT TARGET ${target})
        find_package(${package} ${oldest_${package}} QUIET)
    endif()
    if(TARGET ${target})
        return()
    endif()
    find_package(Git QUIET)
    if(NOT Git_FOUND)
        message(FATAL_ERROR "${package} is missing or too old. Install it (Debian's ${debian}), or install git to "
            "have it fetched.")
    endif()
    message(STATUS "${package} (Debian's ${debian}) is missing or too old: fetching ${repository} ${tag}")
    # The subfolder does not exist, which leaves adding the project to us.
    FetchContent_Declare(${package}
        GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR none
        OVERRIDE_FIND_PACKAGE)
    FetchContent_MakeAvailable(${package})
    FetchContent_GetProperties(${package} SOURCE_DIR source BINARY_DIR binary)
    foreach(setting IN LISTS ARGN)
        string(REPLACE "=" ";" setting ${setting})
        set(${setting})
    endforeach()
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    set(BUILD_SHARED_LIBS OFF)
    set(CMAKE_UNITY_BUILD OFF) # zlib does not compile as one file.
    add_subdirectory(${source} ${binary} EXCLUDE_FROM_ALL SYSTEM)
    if(package STREQUAL "ZLIB")
        # zlib's own build has no namespaced target.
        set_target_properties(zlibstatic PROPERTIES C_VISIBILITY_PRESET hidden)
        target_include_directories(zlibstatic SYSTEM INTERFACE ${source} ${binary})
        add_library(ZLIB::ZLIB ALIAS zlibstatic)
    endif()
endfunction()

set(oldest_fmt 9) # For {:?}.
tensorhold_require(fmt fmt::fmt-header-only libfmt-dev fmtlib/fmt 9.1.0)
tensorhold_require(ZLIB ZLIB::ZLIB zlib1g-dev madler/zlib v1.3.1 ZLIB_BUILD_EXAMPLES=OFF)
tensorhold_require(nlohmann_json nlohmann_json::nlohmann_json nlohmann-json3-dev nlohmann/json v3.11.3)
if(TENSORHOLD_BUILD_CLI OR TENSORHOLD_BUILD_BENCHMARKS)
    tensorhold_require(CLI11 CLI11::CLI11 libcli11-dev CLIUtils/CLI11 v2.4.2)
endif()
if(TENSORHOLD_BUILD_TESTS)
    tensorhold_require(GTest GTest::gtest_main libgtest-dev google/googletest v1.14.0 INSTALL_GTEST=OFF BUILD_GMOCK=OFF)
endif()
if(TENSORHOLD_BUILD_BENCHMARKS)
    tensorhold_require(benchmark benchmark::benchmark libbenchmark-dev google/benchmark v1.8.3
        BENCHMARK_ENABLE_TESTING=OFF BENCHMARK_ENABLE_INSTALL=OFF BENCHMARK_ENABLE_WERROR=OFF)
endif()

# Optional: only `doctor --group`, one example and their tests use it.
if(TENSORHOLD_BUILD_CLI AND NOT TENSORHOLD_SANITIZE AND NOT SKBUILD)
    set(MPI_CXX_SKIP_MPICXX ON)
    find_package(MPI COMPONENTS CXX QUIET)
endif()
