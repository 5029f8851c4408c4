# What the Python module and the DLPack tests need. The library itself needs none of it.

if(NOT Python_EXECUTABLE)
    # FindPython would prefer the newest version to the one that runs the scripts.
    execute_process(COMMAND python3 -c "import sys; print(sys.executable, end='')" OUTPUT_VARIABLE Python_EXECUTABLE)
endif()

# Sets `result` to what Python prints for the arguments, with the packages of scripts/provide.sh within reach.
function(tensorhold_ask_python result)
    execute_process(
        COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/python
            ${Python_EXECUTABLE} ${ARGN}
        OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    set(${result} "${output}" PARENT_SCOPE)
endfunction()

# The target tensorhold_dlpack gives <dlpack/dlpack.h>, and none of the headers that lie beside the original.
set(dlpack_header ${TENSORHOLD_DLPACK_HEADER})
if(NOT dlpack_header)
    tensorhold_ask_python(dlpack_header ${CMAKE_CURRENT_LIST_DIR}/find_dlpack.py)
endif()
if(NOT dlpack_header)
    message(FATAL_ERROR "No header of DLPack 1.3 was found. Run `scripts/provide.sh test`, or name one with "
        "-DTENSORHOLD_DLPACK_HEADER=.")
endif()
configure_file(${dlpack_header} dlpack/dlpack/dlpack.h COPYONLY)
add_library(tensorhold_dlpack INTERFACE)
target_include_directories(tensorhold_dlpack SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/dlpack)
