#include "copy/streaming/writeCheck.h"

#include "copy/backup/pipeline.h"
#include "core/sizeMath.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/log.h"

#include <cstring>

namespace tensorhold::streaming
{
namespace
{

//! A kernel counts its bytes in 32 bits.
constexpr std::size_t kMostBytesForAKernel = kGiB;

std::size_t countFingerprintBytes(std::size_t bytes) noexcept
{
    return roundUp(bytes, kernels::kBackupTileBytes) / kernels::kBackupTileBytes * kernels::kFingerprintBytes;
}

} // namespace

WriteCheck::WriteCheck(GroupStore& store, int device, std::size_t groupCount)
    : mStore{store}
    , mDevice{device}
    , mGroups(groupCount)
    , mPinnedBytes{kernels::kKeyBytes}
    , mArena{store.getHostCounter()}
{
    for (std::size_t group = 0; group < groupCount; ++group)
    {
        mGroups[group].offset = mPinnedBytes;
        auto const fingerprintBytes = countFingerprintBytes(store.getAddresses(group).size());
        mPinnedBytes += kPinnedAlignment + roundUp(fingerprintBytes, kPinnedAlignment);
    }
}

WriteCheck::~WriteCheck()
{
    if (mPinned.empty())
    {
        return;
    }
    mStore.settleForGood();
    for (std::size_t group = 0; group < mGroups.size(); ++group)
    {
        if (kernels::load<std::uint32_t>(&mPinned[mGroups[group].offset]) != 0)
        {
            cleanUp(
                [group]
                {
                    logMessage(LogLevel::kWARNING,
                        formatText("WeightStreamer: a kernel wrote the streamed group {} without saying so. If that "
                                   "was in a graph, it is why the GPU's work has failed.",
                            group));
                });
        }
    }
}

void WriteCheck::queueReference(std::size_t group, StreamScope const& scope)
{
    if (mGroups[group].reference != mStore.countSaves(group))
    {
        queueKernels(group, false, scope);
        // A graph may never run.
        if (!scope.isCapturing())
        {
            mGroups[group].reference = mStore.countSaves(group);
        }
    }
}

void WriteCheck::queueComparison(std::size_t group, StreamScope const& scope)
{
    queueKernels(group, true, scope);
    if (!scope.isCapturing())
    {
        mGroups[group].compared.moveTo(scope.get());
        mGroups[group].isForgotten = false;
    }
}

bool WriteCheck::hasChanged(std::size_t group)
{
    auto& state = mGroups[group];
    if (state.compared.isPlaced())
    {
        state.compared.await();
        auto* const verdict = &mPinned[state.offset];
        state.isChanged |= !state.isForgotten && kernels::load<std::uint32_t>(verdict) != 0;
        kernels::store(verdict, std::uint32_t{0});
    }
    return state.isChanged;
}

void WriteCheck::forgetChange(std::size_t group) noexcept
{
    mGroups[group].isChanged = false;
    mGroups[group].isForgotten = true;
}

void WriteCheck::queueKernels(std::size_t group, bool compares, StreamScope const& scope)
{
    auto const* const key = provideKey();
    auto const addresses = mStore.getAddresses(group);
    auto* const verdict = &mPinned[mGroups[group].offset];
    for (std::size_t done = 0; done < addresses.size(); done += kMostBytesForAKernel)
    {
        kernels::FingerprintArguments const arguments{static_cast<std::byte*>(toPointer(addresses.begin + done)),
            static_cast<std::uint32_t>(std::min(addresses.size() - done, kMostBytesForAKernel)), key,
            verdict + kPinnedAlignment + countFingerprintBytes(done), compares ? verdict : nullptr,
            compares && scope.isCapturing()};
        launch(arguments, arguments.countBlocks(), Reach::kDEVICE, scope);
    }
}

std::byte const* WriteCheck::provideKey()
{
    if (mPinned.empty())
    {
        auto const pinned = mArena.take(mPinnedBytes, 0);
        std::memset(pinned.data(), 0, pinned.size());
        BackupPipeline::drawKey(pinned);
        mPinned = pinned;
    }
    auto* const key = mStore.provideKeyMemory();
    if (mKeyedRing != mStore.countRings())
    {
        OwnStream stream{mDevice};
        stream.copy(mPinned.data(), key, kernels::kKeyBytes);
        stream.finish();
        mKeyedRing = mStore.countRings();
    }
    return key;
}

} // namespace tensorhold::streaming
