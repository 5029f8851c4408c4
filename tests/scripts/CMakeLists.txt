if(NOT TENSORHOLD_SANITIZE)
    tensorhold_register_test(layerCheck HOST_ONLY
        COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/layerCheckTest.sh ${PROJECT_SOURCE_DIR}/scripts/check-layers.sh)
    tensorhold_register_test(exports HOST_ONLY
        COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/exportsTest.sh $<TARGET_FILE:tensorhold> ${PROJECT_SOURCE_DIR}/include)
endif()
