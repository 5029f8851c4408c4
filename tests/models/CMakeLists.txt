# Transformers, diffusers and vLLM, on PyTorch's own allocator.
if(NOT TARGET tensorhold_python)
    return()
endif()
set(pytest ${Python_EXECUTABLE} -m pytest -q)
tensorhold_register_test(modelTests COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR})
tensorhold_register_test(newestModelTests HOST_ONLY COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_pretrained.py)
tensorhold_register_test(newestBudgetTests COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_budgeted_loading.py)
set(on_newest newestModelTests.host newestBudgetTests.standin newestBudgetTests.gpu)
set_property(TEST modelTests.standin modelTests.gpu ${on_newest} APPEND PROPERTY ENVIRONMENT_MODIFICATION
    PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/tests/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
    PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/peers
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=set:1)
set_property(TEST ${on_newest} APPEND PROPERTY ENVIRONMENT_MODIFICATION
    PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/.tools/newest)
set_property(TEST modelTests.standin newestBudgetTests.standin APPEND PROPERTY ENVIRONMENT_MODIFICATION
    LD_PRELOAD=path_list_append:$<TARGET_FILE:tensorhold_standin_runtime>)
# The first run downloads three models, and on a GPU vLLM compiles its kernels.
set_property(TEST modelTests.standin modelTests.gpu newestModelTests.host PROPERTY TIMEOUT 900)
