find_package(GTest REQUIRED)

add_subdirectory(standin)
add_subdirectory(support)

# These start first, in the reverse of this order, so that no core is idle while a long test runs alone at the end.
set(long_tests pythonTests memoryTests groupTests tagTests modelTests docsTests allocatorTests)

# tensorhold_register_test(<name> [HOST_ONLY | GPU_ONLY] COMMAND <command>...)
#
# Gives a command to ctest as <name>.standin and <name>.gpu, each labelled with the driver that it runs on.
# HOST_ONLY gives <name>.host instead, which can use no GPU. GPU_ONLY leaves out the stand-in.
function(tensorhold_register_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "HOST_ONLY;GPU_ONLY" "" "COMMAND")
    set(labels standin gpu)
    if(arg_HOST_ONLY)
        set(labels host)
    elseif(arg_GPU_ONLY)
        set(labels gpu)
    endif()
    set(standin_environment TENSORHOLD_TEST_DRIVER=set:standin
        LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:tensorhold_standin>)
    set(gpu_environment TENSORHOLD_TEST_DRIVER=set:gpu)
    set(host_environment CUDA_VISIBLE_DEVICES=set:)
    list(FIND long_tests ${name} rank)
    math(EXPR cost "100 * (${rank} + 1)")
    foreach(label IN LISTS labels)
        add_test(NAME ${name}.${label} COMMAND ${arg_COMMAND})
        set_tests_properties(${name}.${label} PROPERTIES
            LABELS ${label}
            COST ${cost}
            TIMEOUT 300
            ENVIRONMENT_MODIFICATION "${${label}_environment}")
    endforeach()
    if(gpu IN_LIST labels)
        # Some tests fill the device.
        set_tests_properties(${name}.gpu PROPERTIES RESOURCE_LOCK gpu)
    endif()
endfunction()

# tensorhold_add_test(<name> [HOST_ONLY | GPU_ONLY] [LINK_OBJECTS] SOURCES <file>... [INTERNAL_SOURCES <file>...]
#                     [LIBRARIES <library>...])
#
# Builds the GoogleTest program <name> and registers it. A HOST_ONLY program is not linked to the driver, so of the
# support headers it can use only expect.h.
#
# The shared library hides its internals. INTERNAL_SOURCES, relative to src/, compiles self-contained ones into the
# program. LINK_OBJECTS reaches them all by linking the library's objects instead, which cannot show a missing export.
function(tensorhold_add_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "HOST_ONLY;GPU_ONLY;LINK_OBJECTS" "" "SOURCES;INTERNAL_SOURCES;LIBRARIES")
    add_executable(${name} ${arg_SOURCES})
    set(where "")
    set(support tensorhold_test_support)
    if(arg_HOST_ONLY)
        set(where HOST_ONLY)
        set(support tensorhold_test_base GTest::gtest_main)
    elseif(arg_GPU_ONLY)
        set(where GPU_ONLY)
    endif()
    if(arg_INTERNAL_SOURCES)
        list(TRANSFORM arg_INTERNAL_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
        target_sources(${name} PRIVATE ${arg_INTERNAL_SOURCES})
        list(APPEND support tensorhold_test_formatter)
    endif()
    set(library tensorhold)
    if(arg_LINK_OBJECTS)
        set(library tensorhold_objects)
    endif()
    target_link_libraries(${name} PRIVATE ${support} ${arg_LIBRARIES} ${library})
    if(NOT arg_GPU_ONLY)
        target_precompile_headers(${name} REUSE_FROM tensorhold_test_support)
    endif()
    tensorhold_register_test(${name} ${where} COMMAND ${name})
endfunction()

set(copy_internals copy/convert/hostConvert.cpp)
# Its loops are vectorised only when optimised.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/copy/convert/hostConvert.cpp PROPERTIES
    COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

# Each folder gives the program <folder>Tests, unless it has a CMakeLists.txt of its own.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders CMakeLists.txt standin support)
if(TENSORHOLD_SANITIZE)
    # The sanitizers do not work with the CUDA runtime.
    list(REMOVE_ITEM folders gpu)
endif()
if(gpu IN_LIST folders)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    set(CMAKE_CUDA_STANDARD 20)
    enable_language(CUDA)
endif()

foreach(folder IN LISTS folders)
    file(GLOB own_build CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.cu)
    if(own_build)
        add_subdirectory(${folder})
    elseif(NOT sources)
        continue()
    elseif(folder STREQUAL "noDriver")
        tensorhold_add_test(noDriverTests HOST_ONLY SOURCES ${sources})
    elseif(folder STREQUAL "gpu")
        tensorhold_add_test(gpuTests GPU_ONLY SOURCES ${sources} LIBRARIES CUDA::cudart_static)
        tensorhold_register_test(memcheck GPU_ONLY COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/gpu/memcheck.sh
            ${CUDAToolkit_BIN_DIR} $<TARGET_FILE:gpuTests> --gtest_filter=-*AMillionAllocations)
        set_tests_properties(memcheck.gpu PROPERTIES SKIP_RETURN_CODE 77)
    else()
        tensorhold_add_test(${folder}Tests SOURCES ${sources} INTERNAL_SOURCES ${${folder}_internals})
    endif()
endforeach()
