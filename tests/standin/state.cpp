#include "standin/state.h"

#include "standin/device.h"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <utility>

namespace tensorhold::standin
{
namespace
{

struct Refusal
{
    CUresult result;
};

struct Records
{
    std::unordered_map<char const*, std::uint64_t> calls;
    std::vector<std::string> violations;
};

bool gStarted = false;
bool gShutDown = false;
CUresult gRuin = CUDA_SUCCESS;
std::atomic<bool> gForked{false};
thread_local Fault* tFault = nullptr;
thread_local char const* tFunction = nullptr;

//! "cuMemAlloc" for "cuMemAlloc_v2".
std::string_view manualName(std::string_view symbol)
{
    return symbol.substr(0, symbol.find('_'));
}

bool needsInit(std::string_view function)
{
    return function != "cuInit";
}

//! Whether `function` still works after a fatal fault. These do, since they concern the thread and not the context.
bool outlastsRuin(std::string_view function)
{
    return function == "cuCtxGetCurrent" || function == "cuCtxSetCurrent"
        || function == "cuThreadExchangeStreamCaptureMode";
}

bool strikes(Fault& fault, std::string_view function)
{
    if (fault.isSticky && !fault.hit.empty())
    {
        return true;
    }
    if (fault.countdown == 0 || (!fault.only.empty() && fault.only != function) || --fault.countdown > 0)
    {
        return false;
    }
    fault.hit = function;
    return true;
}

void shutDown()
{
    if (gForked)
    {
        return;
    }
    Lock const lock;
    gShutDown = true;
    for (auto const& violation : immortal<Records>().violations)
    {
        std::fprintf(stderr, "[stand-in driver] %s\n", violation.c_str());
    }
}

class StandInControl final : public Control
{
public:
    Fault* exchangeFault(Fault* fault) override
    {
        return std::exchange(tFault, fault);
    }

    void ruin(CUresult result) override
    {
        Lock const lock;
        ruinContexts(result);
    }

    std::uint64_t callCount(std::string_view function) override
    {
        auto const exists
            = [&](char const* suffix) { return dlsym(RTLD_DEFAULT, (std::string{function} + suffix).c_str()); };
        if (!function.empty() && (manualName(function) != function || !(exists("") || exists("_v2") || exists("_v3"))))
        {
            throw std::invalid_argument{"the stand-in driver has no function " + std::string{function}};
        }
        Lock const lock;
        std::uint64_t total = 0;
        for (auto const& [symbol, count] : immortal<Records>().calls)
        {
            total += function.empty() || manualName(symbol) == function ? count : 0;
        }
        return total;
    }

    LiveObjects liveObjects() override
    {
        Lock const lock;
        return live();
    }

    std::vector<std::string> takeViolations() override
    {
        Lock const lock;
        return std::exchange(immortal<Records>().violations, {});
    }

    void setTraits(int device, std::optional<DeviceTraits> const& traits) override
    {
        Lock const lock;
        devices().at(device).setTraits(traits);
    }
};

} // namespace

void refuse(CUresult result)
{
    throw Refusal{result};
}

void violate(CUresult result, std::string const& rule)
{
    recordViolation(std::string{manualName(tFunction)} + ": " + rule);
    refuse(result);
}

void ruinContexts(CUresult result)
{
    gRuin = result;
}

void recordViolation(std::string const& text)
{
    immortal<Records>().violations.push_back(text);
}

std::string describeRange(std::uint64_t address, std::size_t bytes)
{
    std::array<char, 64> text{};
    std::snprintf(text.data(), text.size(), "%zu bytes at 0x%" PRIx64, bytes, address);
    return text.data();
}

CUresult attempt(char const* function, void (*action)(void const*), void const* argument)
{
    auto const* const outer = std::exchange(tFunction, function);
    auto result = CUDA_SUCCESS;
    try
    {
        action(argument);
    }
    catch (Refusal const& refusal)
    {
        result = refusal.result;
    }
    tFunction = outer;
    return result;
}

CUresult enter(char const* function, void (*body)(void const*), void const* argument)
{
    // The lock may be held by a thread that the child does not have.
    if (gForked.load(std::memory_order_relaxed))
    {
        std::fprintf(stderr, "[stand-in driver] %s was called in a forked child\n", function);
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (tFault != nullptr && tFault->beforeEachCall)
    {
        tFault->beforeEachCall();
    }
    Lock const lock;
    ++immortal<Records>().calls[function];
    if (gShutDown)
    {
        std::fprintf(stderr, "[stand-in driver] %s was called after the driver shut down\n", function);
        return CUDA_ERROR_DEINITIALIZED;
    }
    if (!gStarted && needsInit(function))
    {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (tFunction != nullptr)
    {
        recordViolation(std::string{manualName(function)} + ": a callback may make no driver call");
        return CUDA_ERROR_NOT_PERMITTED;
    }
    if (gRuin != CUDA_SUCCESS && !outlastsRuin(manualName(function)))
    {
        return gRuin;
    }
    if (tFault != nullptr && strikes(*tFault, manualName(function)))
    {
        return tFault->result;
    }
    return attempt(function, body, argument);
}

char const* currentFunction() noexcept
{
    return tFunction;
}

void start()
{
    if (!std::exchange(gStarted, true))
    {
        pthread_atfork(nullptr, nullptr, [] { gForked = true; });
        std::atexit(shutDown);
    }
}

bool isShutDown() noexcept
{
    return gShutDown;
}

std::uint64_t nextSerial() noexcept
{
    // Clear of the special handles, and aligned like a pointer.
    static constinit std::uint64_t serial = 0x10000;
    return serial += 16;
}

std::uint64_t threadSerial() noexcept
{
    thread_local auto const serial = nextSerial();
    return serial;
}

LiveObjects& live() noexcept
{
    static constinit LiveObjects objects;
    return objects;
}

extern "C" [[gnu::visibility("default")]] Control* tensorholdStandInControl()
{
    return &immortal<StandInControl>();
}

//! Control::callCount, for tests in Python.
extern "C" [[gnu::visibility("default")]] std::uint64_t tensorholdStandInCallCount(char const* function)
{
    return immortal<StandInControl>().callCount(function);
}

//! LiveObjects::mappings, likewise.
extern "C" [[gnu::visibility("default")]] std::uint64_t tensorholdStandInMappings()
{
    return immortal<StandInControl>().liveObjects().mappings;
}

} // namespace tensorhold::standin
