#include "soak/modelPair.h"

#include "soak/guardedCapture.h"
#include "support/sanitizer.h"
#include "support/standIn.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"

#include <stdexcept>

namespace tensorhold::test
{
namespace
{

namespace framework = detail::framework;

constexpr std::size_t kPooledBytes = 64 * kKiB;

//! The process's pool can have only one.
framework::GpuAllocator& frameworkAllocator()
{
    static auto& allocator = *new framework::GpuAllocator{[](int device) {
        return framework::Stream{nullptr, device};
    }};
    return allocator;
}

//! A stretch of Gaussian values of some type, one of random bytes, one of zeros, and bf16 for the rest.
Bytes mixTypes(std::size_t bytes, std::mt19937& random)
{
    auto mixed = gaussian(bytes, kBf16, random);
    auto const stretch = bytes / 8 / sizeof(float) * sizeof(float);
    auto next = std::ranges::copy(gaussian(stretch, kFloatTypes[random() % kFloatTypes.size()], random), mixed.begin());
    next = std::ranges::copy(noise(stretch, random), next.out);
    std::fill_n(next.out, stretch, 0);
    return mixed;
}

//! Allocates under `tag` in the private pool `{0, poolNumber}`.
Span takePooled(std::string const& tag, unsigned long long poolNumber, CudaStream const& stream)
{
    framework::Stream const routed{stream.get(), 0, false};
    framework::PoolId const pool{0, poolNumber};
    auto& allocator = frameworkAllocator();
    allocator.beginRoute(routed, pool, [routed](cudaStream_t each) { return each == routed.handle; });
    auto const endRoute = [&]
    {
        allocator.endRoute(0, pool);
        allocator.releasePool(0, pool);
    };
    try
    {
        TagScope const scope{tag, kSleepable};
        Span const block{allocator.allocate(kPooledBytes, routed).address, kPooledBytes};
        endRoute();
        return block;
    }
    catch (Error const&)
    {
        endRoute();
        throw;
    }
}

} // namespace

std::array<ModelPair::Change, 5> const ModelPair::kChanges{{{"model unchanged", &ModelPair::changeNothing},
    {"one byte changed", &ModelPair::changeOneByte}, {"rows exchanged", &ModelPair::exchangeRows},
    {"written by a graph", &ModelPair::writeByGraph}, {"allocated again", &ModelPair::allocateAgain}}};

ModelPair::ModelPair(std::string const& name, unsigned seed)
    : mRandom{seed}
    , mModels{{{name + " first"}, {name + " second"}}}
{
}

void ModelPair::reserveAddresses() const
{
    auto& pool = DevicePool::forDevice(0);
    for (auto const& model : mModels)
    {
        pool.free(takeUnder(model.tag, kSleepable, pool, kSmall).data);
        pool.free(takeUnder(model.tag, kSleepable, pool, 2 * kMiB).data);
    }
}

void ModelPair::dropPrivatePools()
{
    frameworkAllocator().trim();
}

void ModelPair::takeTurn(CudaStream const& stream, Counts& counts)
{
    auto& coming = mModels[(mTurns + 1) % 2];
    std::ranges::for_each(mModels, [&](Model& model) { loadIfAbsent(model, stream); });
    try
    {
        exchange(mModels[mTurns % 2], coming, stream, counts);
    }
    catch (Error const& error)
    {
        // Another thread has taken the memory that a failed call needed to put its tag back. The next turn checks that
        // nothing was lost.
        if (std::string_view{error.what()}.find("stays asleep with nothing lost") != std::string_view::npos)
        {
            ++counts["left asleep"];
            throw OutOfMemory{error.what()};
        }
        throw;
    }
    ++mTurns;
    stream.synchronize();
    check(coming, counts);
    // In turn across all threads, so that even a short run has each kind.
    static std::atomic<std::size_t> changes;
    auto const& change = kChanges[changes++ % kChanges.size()];
    (this->*change.apply)(coming, stream);
    coming.uncheckedChange = change.name;
    if (coming.scratch.data == nullptr)
    {
        coming.scratch = takeUnder(coming.tag, {}, DevicePool::forDevice(0), 2 * kMiB, stream);
        fill(coming.scratch, 1, stream);
    }
}

void ModelPair::check(Model& model, Counts& counts)
{
    if (!has(model.weights, model.contents) || !has(model.pooled, model.pooledContents))
    {
        throw std::runtime_error{"wrong contents: a model's weights"};
    }
    if (auto const* const change = std::exchange(model.uncheckedChange, nullptr))
    {
        ++counts[change];
    }
}

void ModelPair::unload(CudaStream const& stream, Counts& counts)
{
    for (auto& model : mModels)
    {
        // After a failure here the next try only frees, so that workers cannot wait for each other's memory.
        if (auto const* const change = std::exchange(model.uncheckedChange, nullptr); change && model.weights.data)
        {
            sleepTag(model.tag);
            wakeTag(model.tag);
            check(model, counts);
            ++counts[change];
        }
        DevicePool::forDevice(0).free(std::exchange(model.weights, {}).data, stream);
        DevicePool::forDevice(0).free(std::exchange(model.scratch, {}).data, stream);
        if (model.pooled.data != nullptr)
        {
            frameworkAllocator().free(std::exchange(model.pooled, {}).data);
        }
        if (model.poolNumber != 0)
        {
            frameworkAllocator().releasePool(0, {0, std::exchange(model.poolNumber, 0)});
        }
        if (!model.contents.empty())
        {
            wakeTag(model.tag);
        }
    }
}

void ModelPair::loadIfAbsent(Model& model, CudaStream const& stream)
{
    if (model.weights.data == nullptr)
    {
        auto const bytes = (kIsSanitized ? 256 : 768) * kKiB + mRandom() % kSmall;
        model.weights = takeUnder(model.tag, kSleepable, DevicePool::forDevice(0), bytes, stream);
        model.contents = mixTypes(bytes, mRandom);
        stream.synchronize();
        writeDevice(model.weights.data, model.contents);
    }
    if (model.poolNumber == 0)
    {
        static std::atomic<unsigned long long> pools;
        model.poolNumber = ++pools;
        frameworkAllocator().retainPool(0, {0, model.poolNumber});
    }
    if (model.pooled.data == nullptr)
    {
        model.pooled = takePooled(model.tag, model.poolNumber, stream);
        model.pooledContents = gaussian(kPooledBytes, kBf16, mRandom);
        stream.synchronize();
        writeDevice(model.pooled.data, model.pooledContents);
    }
}

void ModelPair::exchange(Model const& leaving, Model& coming, CudaStream const& stream, Counts& counts)
{
    auto const countIfFired = [&counts](InjectedFault* ended)
    {
        counts[kInjectedFault] += ended->fired() ? 1 : 0;
        delete ended;
    };
    std::unique_ptr<InjectedFault, decltype(countIfFired)> fault{nullptr, countIfFired};
    if (onStandIn() && mRandom() % 3 == 0)
    {
        constexpr std::array kFunctions{"cuMemCreate", "cuMemMap", "cuMemcpyAsync", "cuLaunchKernel"};
        auto const* const function = kFunctions[mRandom() % kFunctions.size()];
        fault.reset(new InjectedFault{1 + mRandom() % 2, function, CUDA_ERROR_OUT_OF_MEMORY});
    }
    if (mRandom() % 2 == 0)
    {
        return swapTags(leaving.tag, coming.tag);
    }
    sleepTag(leaving.tag);
    wakeTag(coming.tag, stream);
    fault.reset();
    // The wake may still be writing it, and would spoil whoever got its page too early.
    DevicePool::forDevice(0).free(std::exchange(coming.scratch, {}).data, CudaStream{});
}

void ModelPair::changeNothing(Model&, CudaStream const&) {}

void ModelPair::changeOneByte(Model& model, CudaStream const&)
{
    auto const offset = mRandom() % model.contents.size();
    ++model.contents[offset];
    writeDevice(model.weights.at(offset), {&model.contents[offset], 1});
    ++model.pooledContents[offset % kPooledBytes];
    writeDevice(model.pooled.data, model.pooledContents);
}

void ModelPair::exchangeRows(Model& model, CudaStream const&)
{
    std::ptrdiff_t const rowBytes = std::ptrdiff_t{4} << mRandom() % 14;
    auto const last = model.contents.end() - rowBytes;
    std::swap_ranges(last, model.contents.end(), last - rowBytes);
    writeDevice(model.weights.data, model.contents);
}

void ModelPair::writeByGraph(Model& model, CudaStream const& stream)
{
    auto const offset = mRandom() % model.contents.size();
    std::uint8_t const byte = model.contents[offset] + 1;
    auto const graph = captureGuarded(stream, [&] { fill({model.weights.at(offset), 1}, byte, stream); });
    graph->launch(stream);
    model.contents[offset] = byte;
}

void ModelPair::allocateAgain(Model& model, CudaStream const& stream)
{
    DevicePool::forDevice(0).free(std::exchange(model.weights, {}).data, stream);
    loadIfAbsent(model, stream);
}

} // namespace tensorhold::test
