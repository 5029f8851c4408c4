#include "streaming/model.h"

#include "support/internal.h"

namespace tensorhold::test
{
namespace
{

//! Pinned, so that a copy to it never blocks the host. All models share it, so only one may have reads at a time.
std::span<std::uint8_t> getReadMemory()
{
    static auto const memory = []
    {
        constexpr std::size_t kBytes = 96 * kMiB;
        void* address = nullptr;
        require(cuMemHostAlloc(&address, kBytes, CU_MEMHOSTALLOC_PORTABLE));
        return std::span{static_cast<std::uint8_t*>(address), kBytes};
    }();
    return memory;
}

std::size_t countPinnedInUse()
{
    trimPinned();
    return getPinnedStats().bytes;
}

} // namespace

Model::Model(std::size_t groupCount, std::size_t groupBytes)
    : mPinnedBefore{countPinnedInUse()}
{
    static_cast<void>(getReadMemory());
    // Each group is another window on one of these.
    auto const weights = gaussian(groupBytes + 2 * groupCount, kBf16, random);
    auto const others = noise(weights.size(), random);
    for (std::size_t group = 0; group < groupCount; ++group)
    {
        auto const* const begin = &(group % 3 == 0 ? weights : others)[2 * group];
        addGroup({Bytes(begin, begin + groupBytes)});
    }
}

Model::~Model()
{
    streamer.reset();
    trimPinned();
}

void Model::addGroup(std::vector<Bytes> tensors, std::size_t slot)
{
    groups.push_back({{}, slot});
    mSources.emplace_back();
    for (auto& tensor : tensors)
    {
        auto const& source = mSources.back().emplace_back(std::make_shared<Bytes const>(std::move(tensor)));
        groups.back().tensors.push_back(TensorRef::of(source->data(), DataType::kUINT8, bytesShape(source->size())));
    }
}

void Model::addGroup(TensorRef const& source, Bytes contents)
{
    groups.push_back({{source}});
    mSources.push_back({std::make_shared<Bytes const>(std::move(contents))});
}

std::size_t Model::findLeastBudget() const
{
    return WeightStreamer::findLeastBudget(groups, options);
}

WeightStreamer& Model::start(std::size_t sparePages)
{
    mContents = mSources;
    streamer = std::make_unique<WeightStreamer>(groups, findLeastBudget() + sparePages * kPage, options, stream);
    return *streamer;
}

Order Model::listAll() const
{
    Order all(groups.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
}

Order Model::listStreamed() const
{
    auto streamed = listAll();
    std::erase_if(streamed, [this](std::size_t group) { return streamer->isResident(group); });
    return streamed;
}

Order Model::listResident() const
{
    auto resident = listAll();
    std::erase_if(resident, [this](std::size_t group) { return !streamer->isResident(group); });
    return resident;
}

void Model::read(std::size_t group, StreamRef on)
{
    Unobtrusive const scope;
    for (std::size_t index = 0; index < mContents[group].size(); ++index)
    {
        auto const& expected = mContents[group][index];
        if (expected->size() > getReadMemory().size() - mReadBytes)
        {
            throw std::length_error{"Model: too many reads; compare them sooner"};
        }
        if (!expected->empty())
        {
            auto* const copy = &getReadMemory()[mReadBytes];
            // What an earlier read left there must not pass for this one.
            copy[0] = static_cast<std::uint8_t>(~expected->front());
            auto const source = devicePointer(streamer->getTensor(group, index).data);
            require(cuMemcpyAsync(devicePointer(copy), source, expected->size(), on.get()));
            mReads.push_back({group, copy, expected});
            mReadBytes += expected->size();
        }
    }
}

void Model::run(Order const& order, StreamRef on)
{
    for (auto const group : order)
    {
        streamer->acquire(group, on);
        read(group, on);
        streamer->release(group, on);
    }
}

void Model::change(std::size_t group, std::uint8_t byte, StreamRef on)
{
    auto changed = *mContents[group][0];
    auto const offset = random() % changed.size();
    auto const count = std::min<std::size_t>(changed.size() - offset, 1000);
    std::memset(&changed[offset], byte, count);
    fillDevice(static_cast<std::byte*>(streamer->getTensor(group, 0).data) + offset, byte, count, on);
    mContents[group][0] = std::make_shared<Bytes const>(std::move(changed));
}

void Model::write(std::size_t group, std::uint8_t byte, StreamRef on)
{
    streamer->acquire(group, on);
    change(group, byte, on);
    streamer->release(group, on, WeightUse::kWRITTEN);
}

testing::AssertionResult Model::isReplayIntact()
{
    Unobtrusive const scope;
    require(cuCtxSynchronize());
    for (std::size_t index = 0; index < mReads.size(); ++index)
    {
        auto const& [group, copy, expected] = mReads[index];
        if (std::memcmp(copy, expected->data(), expected->size()) != 0)
        {
            auto const offset = std::mismatch(expected->begin(), expected->end(), copy).second - copy;
            return testing::AssertionFailure() << "read " << index << " of group " << group << " differs at " << offset;
        }
        std::memset(copy, 0xEE, expected->size());
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult Model::isIntact()
{
    auto result = isReplayIntact();
    forgetReads();
    return result;
}

testing::AssertionResult Model::hasAllContents()
{
    run(listAll(), stream);
    return isIntact();
}

void Model::forgetReads() noexcept
{
    mReads.clear();
    mReadBytes = 0;
}

testing::AssertionResult Model::leavesNothing()
{
    streamer.reset();
    // Before any trim, since other allocators cannot use what stays in the pool.
    if (auto const reserved = pool.getStats().reservedBytes; reserved != 0)
    {
        return testing::AssertionFailure() << reserved << " bytes are still in the pool";
    }
    if (auto const pinned = countPinnedInUse(); pinned != mPinnedBefore)
    {
        return testing::AssertionFailure() << pinned << " bytes are pinned, and " << mPinnedBefore << " were before";
    }
    return trimsToNothing(pool);
}

} // namespace tensorhold::test
