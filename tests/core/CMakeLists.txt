file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(coreTests SOURCES ${sources})

file(GLOB sources CONFIGURE_DEPENDS internal/*.cpp)
tensorhold_add_test(coreInternalTests LINK_OBJECTS SOURCES ${sources})
set_source_files_properties(internal/environmentTest.cpp PROPERTIES
    COMPILE_DEFINITIONS TENSORHOLD_LIMITS_PAGE="${PROJECT_SOURCE_DIR}/docs/reference/safety.md")
