file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(interopTests SOURCES ${sources})

# The framework allocator's parts, which the shared library hides.
file(GLOB sources CONFIGURE_DEPENDS framework/*.cpp)
tensorhold_add_test(interopInternalTests LINK_OBJECTS SOURCES ${sources})
