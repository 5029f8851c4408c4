# TensorRT's own headers where TENSORRT_ROOT has them, in CMake or in the environment. Otherwise our few declarations.
find_path(real_headers NvInferRuntimeBase.h HINTS ${TENSORRT_ROOT} ENV TENSORRT_ROOT PATH_SUFFIXES include
    NO_DEFAULT_PATH NO_CACHE)
add_library(tensorhold_tensorrt_headers INTERFACE)
if(real_headers)
    target_include_directories(tensorhold_tensorrt_headers SYSTEM INTERFACE ${real_headers})
    target_compile_definitions(tensorhold_tensorrt_headers INTERFACE WITH_REAL_TENSORRT)
elseif(TENSORRT_ROOT OR DEFINED ENV{TENSORRT_ROOT})
    message(FATAL_ERROR "TENSORRT_ROOT is set, but neither it nor its folder include has NvInferRuntimeBase.h")
else()
    target_include_directories(tensorhold_tensorrt_headers SYSTEM INTERFACE declarations)
endif()

# The adapters with the plain types, and then all again with the types that the compatible headers bring.
tensorhold_add_test(tensorrtTests SOURCES adaptersTest.cpp LIBRARIES tensorhold_tensorrt_headers)
if(NOT TENSORHOLD_SANITIZE)
    tensorhold_add_test(tensorrtCompatTests
        SOURCES adaptersTest.cpp besideTest.cpp ../compat/engineCodeTest.cpp ../compat/namesTest.cpp
        LIBRARIES tensorhold::compat tensorhold_tensorrt_headers tensorhold_dlpack)
    # The others begin with Tensorhold's headers, and this one with TensorRT's.
    set_source_files_properties(../compat/engineCodeTest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
