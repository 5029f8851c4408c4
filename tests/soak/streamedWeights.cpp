#include "soak/streamedWeights.h"

#include "soak/guardedCapture.h"
#include "tags/contents.h"

#include <stdexcept>

namespace tensorhold::test
{
namespace
{

class StreamedWeights
{
public:
    static constexpr std::size_t kGroups = 8;
    static constexpr std::size_t kMostReads = 12;

    StreamedWeights(std::mt19937& random, CudaStream const& stream)
        : mRandom{random}
    {
        std::vector<WeightGroup> groups;
        for (std::size_t group = 0; group < kGroups; ++group)
        {
            // Only the first is large enough to be packed, which is slow on the stand-in.
            auto const& contents = mContents.emplace_back(
                group == 0 ? gaussian(kLargestGroup, kBf16, random) : noise(1 + random() % kSmall, random));
            groups.push_back({{TensorRef::of(contents.data(), DataType::kUINT8, bytesShape(contents.size()))}});
        }
        mLeastBudget = WeightStreamer::findLeastBudget(groups);
        mStreamer.emplace(groups, drawBudget(), StreamerOptions{.checksWrites = random() % 2 == 0}, stream);
    }

    void read(std::size_t group, CudaStream const& stream)
    {
        mStreamer->acquire(group, stream);
        require(cuMemcpyAsync(devicePointer(findCopy(mExpected.size())),
            devicePointer(mStreamer->getTensor(group, 0).data), mContents[group].size(), stream.get()));
        mStreamer->release(group, stream);
        mExpected.push_back(mContents[group]);
    }

    void write(std::size_t group, CudaStream const& stream)
    {
        auto const offset = mRandom() % mContents[group].size();
        mStreamer->acquire(group, stream);
        fillDevice(Span{mStreamer->getTensor(group, 0).data}.at(offset), ++mContents[group][offset], 1, stream);
        mStreamer->release(group, stream, mRandom() % 2 == 0 ? WeightUse::kWRITTEN : WeightUse::kUNKNOWN);
    }

    void rearrange(std::size_t group)
    {
        if (group % 2 == 0)
        {
            mStreamer->prefer({&group, 1});
        }
        else
        {
            mStreamer->setBudget(drawBudget());
        }
    }

    void endStreamer()
    {
        mStreamer.reset();
    }

    //! The reads are complete.
    void check() const
    {
        for (std::size_t index = 0; index < mExpected.size(); ++index)
        {
            if (std::memcmp(findCopy(index), mExpected[index].data(), mExpected[index].size()) != 0)
            {
                throw std::runtime_error{"wrong contents: a streamed weight"};
            }
        }
    }

private:
    static constexpr std::size_t kLargestGroup = 256 * kKiB;

    [[nodiscard]] std::size_t drawBudget()
    {
        return mLeastBudget + mRandom() % (6 * kMiB);
    }

    [[nodiscard]] void* findCopy(std::size_t index) const
    {
        return spanOf(*mCopies).at(index * kLargestGroup);
    }

    std::mt19937& mRandom;
    std::vector<Bytes> mContents;
    std::vector<Bytes> mExpected; //!< For each read.
    std::size_t mLeastBudget{};
    ITensor::SharedPtr mCopies = BufferManager::pinnedPool(bytesShape(kMostReads * kLargestGroup), DataType::kUINT8);
    std::optional<WeightStreamer> mStreamer; //!< It ends first, and so waits for the reads.
};

} // namespace

void streamWeights(std::mt19937& random, CudaStream const& stream, ModelPair::Counts& counts)
{
    CudaStream const other;
    StreamedWeights weights{random, stream};
    for (std::size_t step = 0; step < StreamedWeights::kMostReads - 2; ++step)
    {
        auto const group = random() % StreamedWeights::kGroups;
        auto const& chosen = random() % 2 == 0 ? stream : other;
        if (random() % 4 == 0)
        {
            weights.write(group, chosen);
        }
        if (random() % 8 == 0)
        {
            weights.rearrange(group);
        }
        weights.read(group, chosen);
    }
    other.synchronize();
    stream.synchronize();
    if (random() % 2 == 0)
    {
        auto const graph = captureGuarded(stream,
            [&]
            {
                weights.read(0, stream);
                weights.read(1, stream);
            });
        weights.endStreamer();
        graph->launch(stream);
        stream.synchronize();
        ++counts[kStreamedByAGraph];
    }
    weights.check();
}

} // namespace tensorhold::test
