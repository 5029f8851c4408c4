tensorhold_add_test(cTests SOURCES interfaceTest.cpp LIBRARIES tensorhold_dlpack)
tensorhold_register_test(cExample COMMAND sleep_from_c)
set_tests_properties(cExample.standin cExample.gpu PROPERTIES
    PASS_REGULAR_EXPRESSION "asleep: 0 MiB on the GPU, 16 MiB asleep.awake: 16 MiB on the GPU, 0 MiB asleep")
