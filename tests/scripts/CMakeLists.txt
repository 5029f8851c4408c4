if(NOT TENSORHOLD_SANITIZE)
    tensorhold_register_test(layerCheck HOST_ONLY
        COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/layerCheckTest.sh ${PROJECT_SOURCE_DIR}/scripts/check-layers.sh)
endif()
