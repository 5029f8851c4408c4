# A test of hidden internals links these objects in place of the shared library. Never link both: each copy has its own
# pools and driver table.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/fatbin\\.cpp$")
add_library(tensorhold_objects OBJECT ${sources})
target_compile_features(tensorhold_objects PUBLIC cxx_std_20)
target_include_directories(tensorhold_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tensorhold_objects
    PUBLIC tensorhold_cuda_headers fmt::fmt-header-only ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(tensorhold_objects PRIVATE ${TENSORHOLD_COMMON_HEADERS} <cudaTypedefs.h> <fmt/core.h>)
target_compile_options(tensorhold_objects PRIVATE -fno-semantic-interposition)
set_target_properties(tensorhold_objects PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON)

# The kernels are embedded, and loaded through the driver. The PTX serves every other GPU from compute capability 8.0 on.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
add_custom_command(OUTPUT ${fatbin}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++20 --threads 0 -ccbin ${CMAKE_CXX_COMPILER}
        -gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90,code=sm_90
        -gencode arch=compute_100,code=sm_100 -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR}
        -MD -MF ${fatbin}.d -o ${fatbin} ${CMAKE_CURRENT_SOURCE_DIR}/copy/kernels/kernels.cu
    DEPENDS copy/kernels/kernels.cu
    DEPFILE ${fatbin}.d
    COMMENT "Compiling the copy kernels"
    VERBATIM)
# A target of its own, or every source would wait for the kernels.
add_library(tensorhold_fatbin OBJECT copy/kernels/fatbin.cpp)
target_compile_definitions(tensorhold_fatbin PRIVATE TENSORHOLD_FATBIN="${fatbin}")
set_source_files_properties(copy/kernels/fatbin.cpp PROPERTIES OBJECT_DEPENDS ${fatbin})
target_sources(tensorhold_objects INTERFACE $<TARGET_OBJECTS:tensorhold_fatbin>)

add_library(tensorhold SHARED)
add_library(tensorhold::tensorhold ALIAS tensorhold)
target_compile_features(tensorhold PUBLIC cxx_std_20)
target_include_directories(tensorhold INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tensorhold PUBLIC tensorhold_cuda_headers PRIVATE tensorhold_objects)
set_target_properties(tensorhold PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
