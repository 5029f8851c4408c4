# A profiler loads into a process through NVTX in the same way.
add_library(rangePrinter MODULE profiler/rangePrinter.cpp)
target_link_libraries(rangePrinter PRIVATE tensorhold_cuda_headers)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(tagTests SOURCES ${sources})
# Failing each driver call in turn is slow under ThreadSanitizer.
set_property(TEST tagTests.standin PROPERTY TIMEOUT 600)
add_dependencies(tagTests rangePrinter)
set_target_properties(rangePrinter PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:tagTests>)

if(TARGET kv_cache)
    tensorhold_register_test(kvCacheExample GPU_ONLY COMMAND kv_cache)
endif()
