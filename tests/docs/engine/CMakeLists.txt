# A reader's project. LINES is a CMake block of the manual, and each source in EXAMPLES gets what that gives `engine`.
cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)

add_compile_options(-Wall -Wextra -Werror -Wno-unused-variable -Wno-unused-but-set-variable)
file(WRITE ${PROJECT_BINARY_DIR}/engine.cpp "")
add_executable(engine EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/engine.cpp)
include(${LINES})
get_target_property(libraries engine LINK_LIBRARIES)

# For the examples that show no includes.
add_library(prelude OBJECT ${PROJECT_BINARY_DIR}/engine.cpp)
target_link_libraries(prelude PRIVATE ${libraries})
target_precompile_headers(prelude PRIVATE <tensorhold/tensorhold.h> <cmath> <iostream>)

file(GLOB sources ${EXAMPLES}/*.cpp)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${libraries})
    target_include_directories(${name} SYSTEM PRIVATE ${DLPACK})
    if(name MATCHES "^docs_reference_engines_md_.*_tensorrt$")
        set(tests ${CMAKE_CURRENT_SOURCE_DIR}/../..)
        target_include_directories(${name} SYSTEM PRIVATE ${tests} ${tests}/tensorrt/declarations)
    endif()
    if(name MATCHES "_fragment$")
        target_precompile_headers(${name} REUSE_FROM prelude)
    endif()
endforeach()
