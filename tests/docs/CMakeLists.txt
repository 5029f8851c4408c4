# A sanitized library can be neither linked by an ordinary program nor loaded by Python.
if(TENSORHOLD_SANITIZE OR NOT TARGET tensorhold_python)
    return()
endif()

tensorhold_register_test(docsTests COMMAND ${Python_EXECUTABLE} -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST docsTests.standin docsTests.gpu APPEND PROPERTY ENVIRONMENT_MODIFICATION
    TENSORHOLD_BUILD=set:${PROJECT_BINARY_DIR}
    PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/peers
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=set:1
    # The PyTorch shim is compiled once, for these tests and the allocator's.
    TENSORHOLD_CACHE_DIR=set:${PROJECT_BINARY_DIR}/tests/allocator/cache
    CUDA_HOME=set:${CUDAToolkit_BIN_DIR}/..)
set_property(TEST docsTests.standin docsTests.gpu PROPERTY TIMEOUT 600)
