find_package(GTest REQUIRED)

# One program for each layer, from every source in its folder.
foreach(layer core device memory tensor runtime io interop)
    file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
    if(sources)
        add_executable(${layer}Tests ${sources})
        target_include_directories(${layer}Tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
        target_link_libraries(${layer}Tests PRIVATE tensorhold GTest::gtest_main GTest::gmock)
        add_test(NAME ${layer} COMMAND ${layer}Tests)
    endif()
endforeach()
