# A test of hidden internals links these objects in place of the shared library. Never link both: each copy has its own
# pools and driver table.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(tensorhold_objects OBJECT ${sources})
target_compile_features(tensorhold_objects PUBLIC cxx_std_20)
target_include_directories(tensorhold_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tensorhold_objects
    PUBLIC tensorhold_cuda_headers fmt::fmt-header-only ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS}
    PRIVATE nlohmann_json::nlohmann_json)
target_precompile_headers(tensorhold_objects PRIVATE ${TENSORHOLD_COMMON_HEADERS} <cudaTypedefs.h> <fmt/core.h>)
target_compile_options(tensorhold_objects PRIVATE -fno-semantic-interposition)
target_compile_definitions(tensorhold_objects PRIVATE TENSORHOLD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorhold_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD "${TENSORHOLD_LIBRARY_UNITY_BUILD}"
    UNITY_BUILD_MODE GROUP)
# A unity build compiles each layer in one piece.
foreach(source IN LISTS sources)
    file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${source})
    string(REGEX MATCH "^[^/]+" layer ${path})
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${layer})
endforeach()

# Embeds the kernels of `source` as `symbol`, for the driver to load. They are compiled for compute capability `oldest`,
# whose PTX serves every later GPU, and for the others that are named.
function(tensorhold_embed_kernels symbol source oldest)
    set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.fatbin)
    list(TRANSFORM ARGN REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0" OUTPUT_VARIABLE others)
    add_custom_command(OUTPUT ${fatbin}
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++20 --threads 0 -ccbin ${CMAKE_CXX_COMPILER}
            -gencode arch=compute_${oldest},code=[sm_${oldest},compute_${oldest}] ${others}
            -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR}
            -MD -MF ${fatbin}.d -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
        DEPENDS ${source}
        DEPFILE ${fatbin}.d
        COMMENT "Compiling ${source}"
        VERBATIM)
    # A target of its own, or every source would wait for the kernels.
    set(embedder ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.cpp)
    configure_file(device/fatbin.cpp.in ${embedder} @ONLY)
    set_source_files_properties(${embedder} PROPERTIES OBJECT_DEPENDS ${fatbin} SKIP_UNITY_BUILD_INCLUSION ON)
    add_library(${symbol} OBJECT ${embedder})
    target_sources(tensorhold_objects INTERFACE $<TARGET_OBJECTS:${symbol}>)
endfunction()

# A driver cannot load the PTX of a toolkit that is newer than itself, so each family of GPUs that the oldest driver
# supports has machine code. Compute capability 11.0 exists only on Arm, and multicast only on 9.0 and 10.x.
set(families 75 80 90 100 120)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(APPEND families 110)
endif()
tensorhold_embed_kernels(tensorholdFatbin copy/kernels/kernels.cu ${families})
tensorhold_embed_kernels(tensorholdCheckFatbin group/kernels/check.cu 90 100)

add_library(tensorhold SHARED)
add_library(tensorhold::tensorhold ALIAS tensorhold)
target_compile_features(tensorhold PUBLIC cxx_std_20)
target_include_directories(tensorhold INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tensorhold PUBLIC tensorhold_cuda_headers PRIVATE tensorhold_objects)
# Before 1.0, a minor release may change the binary interface.
set_target_properties(tensorhold PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_options(tensorhold PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(tensorhold PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
