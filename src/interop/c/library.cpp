// Versions, errors, the log, devices and streams.

#include "core/forkSafeMutex.h"
#include "device/context.h"
#include "interop/c/boundary.h"
#include "tensorhold/core/log.h"
#include "tensorhold/device/cudaStream.h"
#include "tensorhold/device/device.h"

#include <array>
#include <cstdio>
#include <map>

namespace tensorhold::c
{
namespace
{

static_assert(TENSORHOLD_LOG_WARNING == static_cast<int>(LogLevel::kWARNING)
    && TENSORHOLD_LOG_OFF == static_cast<int>(LogLevel::kOFF));

//! Not a string, so that it can be set when the heap is exhausted, and while the thread ends.
thread_local std::array<char, 2048> gLastError{};

using OwnedStreams = std::map<cudaStream_t, CudaStream>;

OwnedStreams& ownedStreams()
{
    static auto& streams = *new OwnedStreams;
    return streams;
}

} // namespace

tensorhold_status reportException(char const* function) noexcept
{
    auto const report = [function](tensorhold_status status, char const* message)
    {
        std::snprintf(gLastError.data(), gLastError.size(), "%s: %s", function, message);
        return status;
    };
    try
    {
        throw;
    }
    catch (InvalidArgument const& error)
    {
        return report(TENSORHOLD_INVALID_ARGUMENT, error.what());
    }
    catch (OutOfMemory const& error)
    {
        return report(TENSORHOLD_OUT_OF_MEMORY, error.what());
    }
    catch (std::bad_alloc const& error)
    {
        return report(TENSORHOLD_OUT_OF_MEMORY, error.what());
    }
    catch (std::exception const& error)
    {
        return report(TENSORHOLD_ERROR, error.what());
    }
    catch (...)
    {
        return report(TENSORHOLD_ERROR, "an exception of an unknown type");
    }
}

extern "C" TENSORHOLD_API char const* tensorhold_version()
{
    return TENSORHOLD_VERSION;
}

extern "C" TENSORHOLD_API int tensorhold_c_version()
{
    return TENSORHOLD_C_VERSION;
}

extern "C" TENSORHOLD_API char const* tensorhold_last_error()
{
    return gLastError.data();
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_set_log_callback(tensorhold_log_callback callback, void* user)
{
    auto const forward = [=](LogLevel level, std::string_view message)
    { callback(static_cast<tensorhold_log_level>(level), std::string{message}.c_str(), user); };
    return guard([&] { setLogHandler(callback != nullptr ? LogHandler{forward} : nullptr); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_set_log_level(int level)
{
    return guard(
        [&]
        {
            if (level < TENSORHOLD_LOG_TRACE || level > TENSORHOLD_LOG_OFF)
            {
                fail<InvalidArgument>("{} is no tensorhold_log_level", level);
            }
            setLogLevel(static_cast<LogLevel>(level));
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_device_count(int* count)
{
    return guard([&] { *required(count, "count") = common::getDeviceCount(); });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_stream_create(int device, tensorhold_stream* stream)
{
    return guard(
        [&]
        {
            required(stream, "stream");
            checkDevice(device, "making a stream");
            DeviceGuard const onDevice{device};
            CudaStream made;
            auto* const handle = made.get();
            std::scoped_lock const lock{forkSafeMutex<OwnedStreams>()};
            ownedStreams().emplace(handle, std::move(made));
            *stream = handle;
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_stream_destroy(tensorhold_stream stream)
{
    return guard(
        [&]
        {
            std::unique_lock lock{forkSafeMutex<OwnedStreams>()};
            auto const owned = ownedStreams().extract(stream);
            lock.unlock();
            if (owned.empty() && stream != nullptr)
            {
                fail<InvalidArgument>("the stream is not from tensorhold_stream_create, or was destroyed already");
            }
        });
}

extern "C" TENSORHOLD_API tensorhold_status tensorhold_stream_synchronize(int device, tensorhold_stream stream)
{
    return guard(
        [&]
        {
            checkDevice(device, "waiting for a stream");
            DeviceGuard const onDevice{device};
            CudaStream{stream}.synchronize();
        });
}

} // namespace tensorhold::c
