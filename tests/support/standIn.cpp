#include "support/standIn.h"

#include "support/internal.h"
#include "tensorhold/core/error.h"

#include <algorithm>
#include <array>
#include <ostream>
#include <stdexcept>

namespace tensorhold
{

std::ostream& standin::operator<<(std::ostream& out, LiveObjects const& live)
{
    return out << live.streams << " streams, " << live.events << " events, " << live.allocations << " allocations of "
               << live.allocationBytes << " bytes, " << live.pages << " pages of " << live.pageBytes << " bytes, "
               << live.mappings << " mappings, " << live.reservations << " reservations, " << live.bindings
               << " bindings, " << live.pools << " pools, " << live.graphs << " graphs, " << live.userObjects
               << " user objects";
}

} // namespace tensorhold

namespace tensorhold::test
{
namespace
{

standin::Control& control()
{
    if (!onStandIn())
    {
        throw std::logic_error{"this test controls the stand-in driver, so it must begin with SKIP_UNLESS_STAND_IN"};
    }
    return *findControl();
}

} // namespace

LiveObjects liveObjects()
{
    return control().liveObjects();
}

std::uint64_t callCount(std::string_view function)
{
    return control().callCount(function);
}

std::vector<std::string> takeViolations()
{
    return onStandIn() ? control().takeViolations() : std::vector<std::string>{};
}

InjectedFault::InjectedFault(std::size_t nth, std::string_view function, CUresult result)
    : mFault{nth, std::string{function}, result, {}}
    , mControl{control()}
{
    static_cast<void>(mControl.callCount(function)); // Rejects a misspelt name.
    arm();
}

InjectedFault::~InjectedFault()
{
    disarm();
}

void InjectedFault::disarm()
{
    mControl.exchangeFault(nullptr);
}

void InjectedFault::arm()
{
    mControl.exchangeFault(&mFault);
}

bool InjectedFault::hitRelease() const noexcept
{
    constexpr std::array kVerbs{"Destroy", "Free", "Release", "Unbind", "Unmap", "Unregister"};
    return std::ranges::any_of(kVerbs, [this](char const* verb) { return mFault.hit.find(verb) != std::string::npos; });
}

std::size_t failEachCallInTurn(std::function<void(InjectedFault&)> const& scenario, CUresult result)
{
    CUcontext context{};
    require(cuCtxGetCurrent(&context));
    auto startingMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    require(cuThreadExchangeStreamCaptureMode(&startingMode));
    auto const restoreThread = [&]
    {
        auto mode = startingMode;
        require(cuThreadExchangeStreamCaptureMode(&mode));
        require(cuCtxSetCurrent(context));
    };
    restoreThread();

    for (std::size_t nth = 1;; ++nth)
    {
        SCOPED_TRACE("with driver call " + std::to_string(nth) + " failing");
        InjectedFault fault{nth, {}, result};
        try
        {
            scenario(fault);
        }
        catch (Error const&)
        {
            if (!fault.fired())
            {
                throw;
            }
        }
        fault.disarm();
        restoreThread();
        if (!fault.fired())
        {
            return nth - 1;
        }
    }
}

std::size_t failEachCallInTurn(std::function<void()> const& scenario, CUresult result)
{
    return failEachCallInTurn([&](InjectedFault& /*fault*/) { scenario(); }, result);
}

AlteredDevice::AlteredDevice(DeviceTraits const& traits)
    : mControl{control()}
    , mDevice{deviceCount() - 1}
{
    mControl.setTraits(mDevice, traits);
}

AlteredDevice::~AlteredDevice()
{
    mControl.setTraits(mDevice, std::nullopt);
}

} // namespace tensorhold::test
