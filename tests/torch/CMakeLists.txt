# Python cannot load a module that is built with a sanitizer.
if(NOT TENSORHOLD_SANITIZE)
    add_library(torchBridge MODULE bridge.cpp)
    target_link_libraries(torchBridge PRIVATE tensorhold)
    tensorhold_register_test(torchConversions GPU_ONLY
        COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:torchBridge>)
    set_tests_properties(torchConversions.gpu PROPERTIES SKIP_RETURN_CODE 77)
endif()
