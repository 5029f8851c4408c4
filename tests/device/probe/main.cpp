#include "tensorhold/core/error.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/device/device.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <optional>
#include <string_view>

// Prints what the library makes of the driver. With "fork", a forked child and then its parent do so again.

namespace
{

//! Made before the driver is loaded, so destroyed after it has shut down.
std::optional<tensorhold::CudaStream> gLateStream;
std::optional<tensorhold::CudaEvent> gLateEvent;

void report(char const* who)
{
    std::cout << who << ": " << tensorhold::common::getDeviceCount() << " devices; ";
    try
    {
        gLateStream.emplace();
        gLateEvent.emplace();
        gLateStream->record(*gLateEvent);
        std::cout << "works" << std::endl;
    }
    catch (tensorhold::Error const& error)
    {
        std::cout << error.what() << std::endl;
    }
}

} // namespace

int main(int argc, char** argv)
{
    report("process");
    if (argc < 2 || std::string_view{argv[1]} != "fork")
    {
        return EXIT_SUCCESS;
    }
    auto const child = fork();
    if (child == 0)
    {
        report("child");
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    waitpid(child, &status, 0);
    report("parent");
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
