# A sanitized library cannot be linked by an ordinary program.
if(TENSORHOLD_SANITIZE)
    return()
endif()

tensorhold_register_test(install HOST_ONLY
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/installTest.sh ${CMAKE_COMMAND} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
        -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
if(TARGET tensorhold::torch)
    get_target_property(torch tensorhold::torch TORCH_ROOT)
    set_tests_properties(install.host PROPERTIES ENVIRONMENT "TORCH_ROOT=${torch}")
endif()

# Never built: this gives clang-tidy the consumer's compile commands.
add_library(consumerSources OBJECT EXCLUDE_FROM_ALL consumer/plain.cpp consumer/compat.cpp)
target_link_libraries(consumerSources PRIVATE tensorhold_compat)
set_target_properties(consumerSources PROPERTIES UNITY_BUILD OFF)

# What `make run` shows first. The other examples run with the tests of their topics.
if(TARGET quickstart)
    tensorhold_register_test(quickstartExample HOST_ONLY COMMAND quickstart)
    tensorhold_register_test(quickstartExample COMMAND quickstart)
endif()
