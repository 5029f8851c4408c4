# How the driver loads can be seen once in a process, so loadingTest.cpp runs this program.
add_executable(driverProbe probe/main.cpp)
target_link_libraries(driverProbe PRIVATE tensorhold)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(deviceTests SOURCES ${sources})
add_dependencies(deviceTests driverProbe)
set_source_files_properties(perThreadFlagTest.cpp PROPERTIES
    COMPILE_DEFINITIONS CUDA_API_PER_THREAD_DEFAULT_STREAM SKIP_PRECOMPILE_HEADERS ON)

file(GLOB sources CONFIGURE_DEPENDS internal/*.cpp)
tensorhold_add_test(deviceInternalTests LINK_OBJECTS SOURCES ${sources})

file(GLOB sources CONFIGURE_DEPENDS driverRules/*.cpp)
tensorhold_add_test(driverRuleTests SOURCES ${sources})
