# Python cannot load a module that is built with a sanitizer, and the sanitizers do not work with the CUDA runtime.
if(TENSORHOLD_SANITIZE)
    return()
endif()

add_library(torchBridge MODULE bridge.cpp)
target_link_libraries(torchBridge PRIVATE tensorhold)
set(compare bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:torchBridge>)
tensorhold_register_test(torchConversions HOST_ONLY COMMAND ${compare} cpu)
tensorhold_register_test(torchConversions GPU_ONLY COMMAND ${compare} cuda)
set_tests_properties(torchConversions.host torchConversions.gpu PROPERTIES SKIP_RETURN_CODE 77)

if(NOT TARGET tensorhold::torch)
    add_test(NAME torchTests.host COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${TENSORHOLD_TORCH_PROBLEM}")
    set_tests_properties(torchTests.host PROPERTIES LABELS host SKIP_REGULAR_EXPRESSION Skipped)
    return()
endif()

# One source, since PyTorch's headers are slow to compile. The CUDA runtime cannot run on the stand-in driver.
add_executable(torchTests torchTest.cpp)
target_link_libraries(torchTests PRIVATE tensorhold_test_base GTest::gtest_main tensorhold::torch tensorhold::compat)
tensorhold_register_test(torchTests HOST_ONLY COMMAND torchTests --gtest_filter=-TorchOnGpu.*)
tensorhold_register_test(torchTests GPU_ONLY COMMAND torchTests --gtest_filter=TorchOnGpu.*)
set_tests_properties(torchTests.gpu PROPERTIES SKIP_REGULAR_EXPRESSION "needs a real GPU")
