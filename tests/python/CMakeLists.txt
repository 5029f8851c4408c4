if(TARGET tensorhold_python)
    tensorhold_register_test(pythonTests COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
    set_property(TEST pythonTests.standin pythonTests.gpu APPEND PROPERTY ENVIRONMENT_MODIFICATION
        PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
        PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=set:1)

    tensorhold_register_test(stubtest HOST_ONLY COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_stubs.py)
    set_property(TEST stubtest.host APPEND PROPERTY ENVIRONMENT_MODIFICATION
        PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
        PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/.tools/mypy)
endif()
