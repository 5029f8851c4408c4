file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tensorhold_add_test(internalTests LINK_OBJECTS SOURCES ${sources})
# channelTest.cpp stands between the library and this system call.
target_link_options(internalTests PRIVATE LINKER:--wrap=recvmsg)
