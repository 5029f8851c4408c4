# What every test program is built with. Optimising GoogleTest's macros would take longer than running the tests.
add_library(tensorhold_test_base INTERFACE)
target_include_directories(tensorhold_test_base INTERFACE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(tensorhold_test_base INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
target_link_libraries(tensorhold_test_base INTERFACE
    tensorhold_cuda_headers GTest::gtest fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})

# What `fail` needs, for the library's sources that are compiled into a test.
add_library(tensorhold_test_formatter STATIC EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/src/core/error.cpp)
target_link_libraries(tensorhold_test_formatter PRIVATE tensorhold_test_base)

# The helpers, and `main`.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorhold_test_support STATIC ${sources})
# `main` stays an object of its own, which the linker leaves out of a program that brings another.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(tensorhold_test_support PUBLIC tensorhold_test_base tensorhold_test_driver)
target_precompile_headers(tensorhold_test_support PRIVATE
    ${TENSORHOLD_COMMON_HEADERS} <random> <gtest/gtest.h> <cuda.h> <cuda_bf16.h> <cuda_fp16.h> <cuda_fp8.h>)
