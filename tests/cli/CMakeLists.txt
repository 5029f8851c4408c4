# These run the built program, which inherits each test's driver or lack of one.
add_library(tensorhold_test_command STATIC command.cpp)
target_link_libraries(tensorhold_test_command PRIVATE tensorhold_test_base)
target_compile_definitions(tensorhold_test_command
    PRIVATE TENSORHOLD_COMMAND="$<PATH:RELATIVE_PATH,$<TARGET_FILE:tensorhold_cli>,$<TARGET_FILE_DIR:cliTests>>")
add_dependencies(tensorhold_test_command tensorhold_cli)

tensorhold_add_test(cliTests HOST_ONLY SOURCES checkpointTest.cpp reportTest.cpp withoutGpuTest.cpp
    LIBRARIES tensorhold_test_command)
tensorhold_add_test(cliDeviceTests SOURCES withGpuTest.cpp LIBRARIES tensorhold_test_command)
target_link_libraries(tensorhold_test_command PRIVATE nlohmann_json::nlohmann_json)
set_tests_properties(cliTests.host PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
