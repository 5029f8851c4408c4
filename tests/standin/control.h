#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

//! What the stand-in driver offers beside the CUDA API. Tests use it through support/standIn.h.
namespace tensorhold::standin
{

//! What has been created and not yet released, on all devices.
struct LiveObjects
{
    std::size_t streams{}; //!< Without the default streams.
    std::size_t events{};
    std::size_t allocations{}; //!< Device, managed, pinned and pool allocations, and host registrations.
    std::size_t allocationBytes{};
    std::size_t pages{}; //!< From cuMemCreate, until both released and unmapped.
    std::size_t pageBytes{};
    std::size_t mappings{};
    std::size_t reservations{};
    std::size_t bindings{}; //!< To multicast objects.
    std::size_t pools{};    //!< Without the default pools.
    std::size_t graphs{};   //!< Graphs and their executable instances.
    std::size_t userObjects{};

    bool operator==(LiveObjects const&) const = default;
};

//! One thread's plan to fail a call.
struct Fault
{
    std::size_t countdown{}; //!< Each call lowers this by one, and the call that takes it to 0 fails.
    std::string only;        //!< If not empty, other functions are not counted.
    CUresult result{};
    std::string hit;                        //!< The function that failed.
    bool isSticky{};                        //!< All later calls fail too.
    std::function<void()> beforeEachCall{}; //!< Runs while other threads can call the driver.
};

struct DeviceTraits
{
    bool virtualMemory = true;
    bool memoryPools = true;
    bool hostPointers = true; //!< False as on WSL2, where kernels reach registered memory at another address.
    //! If set, the device's memory is resized so that this many bytes are free now.
    std::optional<std::size_t> freeBytes{};
};

class Control
{
public:
    virtual ~Control() = default;

    //! Sets the calling thread's fault, which may be null, and returns the one before.
    virtual Fault* exchangeFault(Fault* fault) = 0;
    //! Fails every later call of every thread, as the driver does after a kernel's fault.
    virtual void ruin(CUresult result) = 0;
    virtual std::uint64_t callCount(std::string_view function) = 0;
    virtual LiveObjects liveObjects() = 0;
    virtual std::vector<std::string> takeViolations() = 0;
    //! Without `traits`, restores the device as it started.
    virtual void setTraits(int device, std::optional<DeviceTraits> const& traits) = 0;
};

//! The name of an exported `Control* ()`.
inline constexpr char const* kControlSymbol = "tensorholdStandInControl";

} // namespace tensorhold::standin
