# The page is the same in every build, and cliTests takes the command through the sanitizers.
if(NOT TENSORHOLD_SANITIZE)
    tensorhold_register_test(browserTests HOST_ONLY COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR})
    set_property(TEST browserTests.host PROPERTY SKIP_REGULAR_EXPRESSION "SKIPPED.*is not on PATH")
    set_property(TEST browserTests.host APPEND PROPERTY ENVIRONMENT_MODIFICATION
        TENSORHOLD_COMMAND=set:$<TARGET_FILE:tensorhold_cli>
        PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=set:1)
endif()
