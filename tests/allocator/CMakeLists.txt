# A process of its own, since the allocator is replaced before PyTorch first uses a GPU.
if(NOT TARGET tensorhold_python)
    return()
endif()
tensorhold_register_test(allocatorTests COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set_property(TEST allocatorTests.standin allocatorTests.gpu APPEND PROPERTY ENVIRONMENT_MODIFICATION
    PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/tests/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/peers
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=set:1
    TENSORHOLD_CACHE_DIR=set:${CMAKE_CURRENT_BINARY_DIR}/cache
    CUDA_HOME=set:${CUDAToolkit_BIN_DIR}/..
    # A delay must hold up its own stream alone.
    CUDA_DEVICE_MAX_CONNECTIONS=set:32)
set_property(TEST allocatorTests.standin APPEND PROPERTY ENVIRONMENT_MODIFICATION
    LD_PRELOAD=path_list_append:$<TARGET_FILE:tensorhold_standin_runtime>)
# With kernels it runs real programs too, many of them in new interpreters.
set_property(TEST allocatorTests.gpu PROPERTY TIMEOUT 900)
