file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(ioTests HOST_ONLY SOURCES ${sources} LIBRARIES ZLIB::ZLIB)
# The traces and the stored files are found from the repository's root.
set_tests_properties(ioTests.host PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
