file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(internalTests LINK_OBJECTS SOURCES ${sources})
