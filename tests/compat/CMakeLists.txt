tensorhold_add_test(compatTests SOURCES engineCodeTest.cpp macrosTest.cpp namesTest.cpp LIBRARIES tensorhold::compat)

if(TENSORHOLD_LIBRARY_UNITY_BUILD)
    return()
endif()

# Each header is also compiled alone.
set(root ${PROJECT_SOURCE_DIR}/compat/include)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${root} ${root}/*.h)
# Those for PyTorch take too long: tests/torch compiles them together.
list(FILTER headers EXCLUDE REGEX /torch)
# This one needs TensorRT's, beside which tests/tensorrt compiles it.
list(REMOVE_ITEM headers tensorhold/compat/tensorRtTypes.h)
foreach(header IN LISTS headers)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "#include \"${header}\"\n")
    list(APPEND alone ${source})
endforeach()
add_library(compatHeaders OBJECT ${alone})
set_target_properties(compatHeaders PROPERTIES UNITY_BUILD OFF)
target_link_libraries(compatHeaders PRIVATE tensorhold::compat)
