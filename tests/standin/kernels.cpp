// The library's kernels, run on the host from the same functions as on a GPU.

#include "copy/kernels/items.h"
#include "copy/kernels/kernelNames.h"
#include "copy/kernels/transpose.h"
#include "group/kernels/check.h"
#include "standin/backupKernels.h"
#include "standin/fatbin.h"
#include "standin/multicastCheck.h"
#include "standin/operand.h"
#include "standin/stream.h"

#include <algorithm>
#include <cstring>
#include <span>

using namespace tensorhold::standin;
using namespace tensorhold::kernels;

namespace
{

struct Function
{
    Device* device;
    std::size_t kernel; //!< Its place in kNames. The multicast check comes after them.
};

using Modules = Handles<CUmodule, Device*>;
using Functions = Handles<CUfunction, Function>;

//! Collects what a launch touches, so that it is checked like the memory of a transfer.
class Footprint
{
public:
    explicit Footprint(Device const& device)
        : mDevice{device}
    {
    }

    void add(WordArguments const& arguments)
    {
        add(arguments.walk, arguments.wordBytes, arguments.wordBytes);
    }

    void add(FillArguments const& arguments)
    {
        add(arguments.walk, arguments.wordBytes, arguments.wordBytes);
    }

    void add(ConvertArguments const& arguments)
    {
        auto const together = arguments.isVectorised ? ConvertArguments::kConvertedTogether : 1;
        add(arguments.walk, together * arguments.sourceBytes, together * arguments.destinationBytes);
    }

    template <bool kAligned>
    void add(TransposeArguments<kAligned> const& arguments)
    {
        auto walk = arguments.walk;
        auto const bytes = arguments.elementBytes;
        walk.axes[0] = {arguments.sourcePitch, bytes, Divisor::of(arguments.rows)};
        walk.axes[1] = {bytes, arguments.destinationPitch, Divisor::of(arguments.columns)};
        add(walk, bytes, bytes);
    }

    template <std::size_t kCapacity>
    void add(BlockArguments<kCapacity> const& arguments)
    {
        auto const words = arguments.wordsPerBlock.value;
        for (std::uint32_t item = 0; item < arguments.count; item += words)
        {
            auto const ends = arguments.locate(item);
            add(ends.source, std::size_t{words} * arguments.wordBytes, Use::kREAD);
            add(ends.destination, std::size_t{words} * arguments.wordBytes, Use::kWRITE);
        }
    }

    void add(PackArguments const& arguments)
    {
        add(arguments.data, arguments.bytes, Use::kREAD);
        add(arguments.packed, countTableBytes(arguments.bytes) + arguments.bytes, Use::kWRITE);
        add(arguments.cursor, sizeof(std::uint32_t), Use::kWRITE);
        add(arguments.payloadBytes, countTiles(arguments.bytes) * sizeof(std::uint32_t), Use::kWRITE);
    }

    void add(UnpackArguments const& arguments)
    {
        add(arguments.packed, arguments.packedBytes, Use::kREAD);
        add(arguments.data + arguments.begin, arguments.end - arguments.begin, Use::kWRITE);
    }

    void add(FingerprintArguments const& arguments)
    {
        add(arguments.data, arguments.bytes, Use::kREAD);
        add(arguments.key, kKeyBytes, Use::kREAD);
        add(arguments.fingerprints, std::size_t{countTiles(arguments.bytes)} * kFingerprintBytes, Use::kWRITE);
    }

    void check(std::uint64_t queuedAt) const
    {
        for (auto const& operand : mOperands)
        {
            static_cast<void>(operand.checked(queuedAt));
        }
    }

private:
    void add(std::byte const* first, std::size_t bytes, Use use)
    {
        mOperands.emplace_back(mDevice, toAddress(first), bytes, use);
    }

    void add(Walk const& walk, std::size_t sourceBytes, std::size_t destinationBytes)
    {
        auto const addSide = [&](std::byte const* first, std::size_t bytes, std::int64_t Walk::Axis::*stride, Use use)
        {
            for (auto const& axis : std::span{walk.axes, static_cast<std::size_t>(walk.rank)})
            {
                auto const reach = (std::int64_t{axis.extent.value} - 1) * axis.*stride;
                first += std::min<std::int64_t>(reach, 0);
                bytes += std::abs(reach);
            }
            add(first, bytes, use);
        };
        addSide(walk.first.source, sourceBytes, &Walk::Axis::source, Use::kREAD);
        addSide(walk.first.destination, destinationBytes, &Walk::Axis::destination, Use::kWRITE);
    }

    Device const& mDevice;
    std::vector<Operand> mOperands;
};

void useHostAddresses(Ends& ends)
{
    ends = {static_cast<std::byte const*>(toPointer(toAddress(ends.source) & ~kDeviceAliasBit)),
        static_cast<std::byte*>(toPointer(toAddress(ends.destination) & ~kDeviceAliasBit))};
}

template <typename Arguments>
void useHostAddresses(Arguments& arguments)
{
    useHostAddresses(arguments.walk.first);
}

//! A backup's kernels work in phases, and on memory that has only one address.
template <typename Arguments>
concept OfBackup = requires
{
    typename Arguments::Shared;
};

template <OfBackup Arguments>
void useHostAddresses(Arguments& /*arguments*/)
{
}

template <std::size_t kCapacity>
void useHostAddresses(BlockArguments<kCapacity>& arguments)
{
    for (auto& layer : std::span{arguments.layers, arguments.layerCount.value})
    {
        useHostAddresses(layer.first);
    }
}

template <typename Arguments>
void runBlock(Arguments const& arguments, std::uint32_t block, std::uint32_t blocks)
{
    for (std::uint32_t thread = 0; thread < kThreads; ++thread)
    {
        run(arguments, {thread, block, blocks});
    }
}

template <OfBackup Arguments>
void runBlock(Arguments const& arguments, std::uint32_t block, std::uint32_t /*blocks*/)
{
    runBackupBlock(arguments, block);
}

template <bool kAligned>
void runBlock(TransposeArguments<kAligned> const& arguments, std::uint32_t block, std::uint32_t blocks)
{
    alignas(kWidestWord) std::array<std::byte, kTileBytes<kAligned>> shared;
    transpose(arguments, block, blocks, shared.data(), InTurn{});
}

template <typename Arguments>
void submit(void const* parameter, std::uint32_t blocks, Stream& stream)
{
    auto const arguments = std::make_shared<Arguments>();
    std::memcpy(arguments.get(), parameter, sizeof(Arguments));
    Footprint footprint{stream.device};
    footprint.add(*arguments);
    useHostAddresses(*arguments);
    stream.submit(Work{[=](std::uint64_t queuedAt)
        {
            footprint.check(queuedAt);
            Observed const observed;
            for (std::uint32_t block = 0; block < blocks; ++block)
            {
                runBlock(*arguments, block, blocks);
            }
            if constexpr (std::is_same_v<Arguments, FingerprintArguments>)
            {
                if (arguments->trapsOnChange && load<std::uint32_t>(arguments->hasChanged) != 0)
                {
                    ruinContexts(CUDA_ERROR_LAUNCH_FAILED);
                }
            }
        }});
}

template <typename... Arguments>
constexpr auto submitters(std::tuple<Arguments...> const* /*all*/)
{
    return std::array{&submit<Arguments>...};
}

} // namespace

CUresult cuModuleLoadData(CUmodule* module, void const* image)
{
    return call(
        [&]
        {
            needUsableCode(image);
            out(module) = immortal<Modules>().add(std::make_shared<Device*>(&currentDevice()));
        });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, char const* name)
{
    return call(
        [&]
        {
            auto const kernel = std::ranges::find(kNames, std::string_view{name});
            need(kernel != kNames.end() || name == std::string_view{tensorhold::detail::sharing::kernels::kCheckName},
                CUDA_ERROR_NOT_FOUND);
            Function const found{*immortal<Modules>().find(module), static_cast<std::size_t>(kernel - kNames.begin())};
            out(function) = immortal<Functions>().add(std::make_shared<Function>(found));
        });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned int gridX, unsigned int gridY, unsigned int gridZ,
    unsigned int blockX, unsigned int blockY, unsigned int blockZ, unsigned int sharedBytes, CUstream streamHandle,
    void** parameters, void** extra)
{
    return call(
        [&]
        {
            auto const function = immortal<Functions>().find(handle);
            auto const stream = streamOf(streamHandle);
            need(
                function->device == &stream->device && function->device == &currentDevice(), CUDA_ERROR_INVALID_HANDLE);
            need(gridX > 0 && gridX <= INT32_MAX && gridY * gridZ * blockY * blockZ == 1);
            need(sharedBytes == 0 && parameters != nullptr && extra == nullptr);
            if (function->kernel == kNames.size())
            {
                need(gridX == 1 && blockX == 1);
                submitMulticastCheck(*parameters, *stream);
                return;
            }
            need(blockX == kThreads);
            submitters(static_cast<AllArguments const*>(nullptr))[function->kernel](*parameters, gridX, *stream);
        });
}
