#include "support/gpu.h"

#include <cstdlib>
#include <iostream>
#include <string_view>

int main(int argc, char** argv)
{
    testing::InitGoogleTest(&argc, argv);
    char const* const wanted = std::getenv("TENSORHOLD_TEST_DRIVER");
    if (wanted != nullptr && (wanted == std::string_view{"standin"}) != tensorhold::test::onStandIn())
    {
        std::cerr << "These tests cannot run: the driver is not that of TENSORHOLD_TEST_DRIVER, " << wanted << '\n';
        return EXIT_FAILURE;
    }
    setenv("TENSORHOLD_STANDIN_DEVICES", "8", 1);
    setenv("TENSORHOLD_STANDIN_MULTICAST", "1", 1);
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    return RUN_ALL_TESTS();
}
