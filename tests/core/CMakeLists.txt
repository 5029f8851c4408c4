file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(coreTests SOURCES ${sources})

file(GLOB sources CONFIGURE_DEPENDS internal/*.cpp)
tensorhold_add_test(coreInternalTests LINK_OBJECTS SOURCES ${sources})
