add_executable(tensorhold_cli
    checkpoints.cpp doctor.cpp main.cpp replay.cpp report.cpp reportPage.cpp terminal.cpp
    ${PROJECT_SOURCE_DIR}/src/core/environment.cpp)
target_link_libraries(tensorhold_cli
    PRIVATE tensorhold fmt::fmt-header-only CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tensorhold_cli PRIVATE TENSORHOLD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorhold_cli PROPERTIES OUTPUT_NAME tensorhold)

# The report's page, with its style and scripts inside it, as a string literal.
foreach(part page.html page.css model.js chart.js page.js)
    file(READ page/${part} ${part})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${part})
endforeach()
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(${page.html})page\"\n" @ONLY)
target_include_directories(tensorhold_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/src)

# A program of its own, so that the command runs where there is no MPI.
if(MPI_CXX_FOUND)
    add_executable(tensorhold_doctor_group doctorGroup.cpp terminal.cpp)
    target_link_libraries(tensorhold_doctor_group PRIVATE tensorhold fmt::fmt-header-only MPI::MPI_CXX)
    set_target_properties(tensorhold_doctor_group PROPERTIES OUTPUT_NAME tensorhold-doctor-group)
    add_dependencies(tensorhold_cli tensorhold_doctor_group)
endif()

# Optimising these takes half of their compile time, and gains nothing that a user would notice: main.cpp only parses
# the arguments, and the other program only calls the library and prints.
if(NOT TENSORHOLD_BUILD_TESTS)
    set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
    if(MPI_CXX_FOUND)
        target_compile_options(tensorhold_doctor_group PRIVATE -O0)
    endif()
endif()
