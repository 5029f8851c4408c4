add_executable(tensorhold_cli doctor.cpp main.cpp replay.cpp terminal.cpp)
target_link_libraries(tensorhold_cli
    PRIVATE tensorhold fmt::fmt-header-only CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tensorhold_cli PRIVATE TENSORHOLD_VERSION="${PROJECT_VERSION}")
set_target_properties(tensorhold_cli PROPERTIES OUTPUT_NAME tensorhold)
