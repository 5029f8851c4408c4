// A group has the bytes that it was given, whatever they are and wherever they came from.

#include "streaming/model.h"
#include "support/blockedStream.h"

namespace tensorhold::test
{
namespace
{

TEST(StreamedContents, AreExactForWeightsNoiseZerosAndOddSizes)
{
    Model model{0};
    auto& random = model.random;
    model.addGroup({gaussian(kMiB + 2, kBf16, random)});
    model.addGroup({noise(kPage - 1, random)});
    model.addGroup({Bytes(kMiB)});
    model.addGroup({noise(1, random)});
    model.addGroup({noise(513, random), Bytes{}, gaussian(300'001, kBf16, random), Bytes(7, 7), noise(70'001, random)});
    model.addGroup({});
    model.addGroup({gaussian(kGroupBytes, kFloatTypes[1], random), gaussian(kGroupBytes, kFloatTypes[2], random)});
    auto& streamer = model.start();
    ASSERT_EQ(model.listStreamed(), model.listAll());
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_TRUE(model.hasAllContents());
    streamer.setBudget(kGiB);
    ASSERT_EQ(model.listResident(), model.listAll());
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_TRUE(model.leavesNothing());
}

TEST(StreamedContents, AreExactInAGroupOfSeveralPieces)
{
    Model model{2};
    // A piece has 32 MiB. Zeros are quick to pack.
    auto const weights = gaussian(kMiB, kBf16, model.random);
    for (int group = 0; group < 4; ++group)
    {
        Bytes contents(33 * kMiB + 6);
        std::ranges::copy(weights, &contents[32 * kMiB - kMiB / 2 + 2 * group]);
        model.addGroup({std::move(contents)});
    }
    model.start();
    ASSERT_FALSE(model.streamer->isResident(2));
    ASSERT_FALSE(model.streamer->isResident(3));
    model.run({2, 0, 3, 1}, model.stream);
    EXPECT_TRUE(model.isIntact());
    EXPECT_LE(model.pool.getStats().peakReservedBytes, model.findLeastBudget());
}

TEST(StreamedContents, ComeFromStridedSourcesOnTheHostAndTheGpu)
{
    constexpr std::int64_t kRows = 300;
    constexpr std::int64_t kColumns = 70;
    Model model{6};
    auto const stored = noise(kRows * kColumns, model.random);
    Bytes transposed(stored.size());
    for (std::size_t index = 0; index < stored.size(); ++index)
    {
        transposed[index % kColumns * kRows + index / kColumns] = stored[index];
    }
    DevicePool sources;
    auto const onGpu = take(sources, stored.size(), model.stream);
    model.stream.synchronize();
    writeDevice(onGpu.data, stored);
    for (void const* const data : {static_cast<void const*>(stored.data()), static_cast<void const*>(onGpu.data)})
    {
        auto const source = TensorRef::of(data, DataType::kUINT8, ITensor::makeShape({kRows, kColumns}));
        model.addGroup(source, stored);
        model.addGroup(source.permute({1, 0}), transposed);
    }
    auto const& streamer = model.start();
    fill(onGpu, 0, model.stream);
    sources.free(onGpu.data, model.stream);
    EXPECT_TRUE(model.hasAllContents());

    auto const tensor = streamer.getTensor(7, 0);
    EXPECT_TRUE(tensor.isContiguous());
    EXPECT_EQ(tensor.shape.d[0], kColumns);
    EXPECT_EQ(tensor.memory, MemoryType::kGPU);
    EXPECT_EQ(tensor.device, 0);
}

TEST(StreamedContents, AreReadBehindTheWorkOnTheConstructorsStream)
{
    Model model{6};
    DevicePool sources;
    auto const source = filled(take(sources, kSmall, model.stream), 1, model.stream);
    model.addGroup(TensorRef::of(source.data, DataType::kUINT8, bytesShape(kSmall)), Bytes(kSmall, 2));
    StreamGate gate{model.stream};
    fill(source, 2, model.stream);
    gate.releaseAfter();
    model.start();
    EXPECT_TRUE(model.hasAllContents());
    sources.free(source.data, model.stream);
}

TEST(StreamedContents, StartAsZerosWithoutData)
{
    for (std::size_t const sparePages : {0, 100})
    {
        Model model{6};
        model.addGroup({.type = DataType::kBF16, .shape = ITensor::makeShape({100, 1001})}, Bytes(200'200));
        model.addGroup({noise(kSmall, model.random), Bytes(kSmall)});
        model.groups.back().tensors[1].data = nullptr;
        model.start(sparePages);
        EXPECT_TRUE(model.hasAllContents());
        model.write(6, 9, model.stream);
        EXPECT_TRUE(model.hasAllContents());
        EXPECT_TRUE(model.hasAllContents());
    }
}

TEST(StreamedContents, TakeLessPinnedMemoryThanTheirSize)
{
    Model model{0};
    for (int group = 0; group < 5; ++group)
    {
        model.addGroup({gaussian(kPage, kBf16, model.random)});
    }
    auto const stats = model.start().getStats();
    EXPECT_EQ(stats.streamedBytes, 5 * kPage);
    EXPECT_LT(stats.hostBytes, stats.streamedBytes * 4 / 5);
}

TEST(StreamedContents, KeepTheirAlignedAddressesThroughEveryRearrangement)
{
    Model model;
    model.addGroup({noise(3, model.random), noise(5, model.random)});
    auto& streamer = model.start(4);
    auto const listAddresses = [&]
    {
        std::vector addresses{streamer.getTensor(10, 1).data};
        for (auto const group : model.listAll())
        {
            addresses.push_back(streamer.getTensor(group, 0).data);
        }
        return addresses;
    };
    auto const addresses = listAddresses();
    for (auto const* const address : addresses)
    {
        EXPECT_EQ(devicePointer(address) % WeightStreamer::kAlignment, 0);
    }
    streamer.prefer(model.listStreamed());
    EXPECT_EQ(listAddresses(), addresses);
    for (auto const budget : {kGiB, model.findLeastBudget()})
    {
        streamer.setBudget(budget);
        EXPECT_TRUE(model.hasAllContents());
        EXPECT_EQ(listAddresses(), addresses);
    }
}

TEST(StreamedContents, OutlastTheSleepOfATagAroundTheConstructor)
{
    Model model;
    {
        TagScope const scope{ownTag(), kSleepable};
        model.start(4);
        EXPECT_TRUE(model.hasAllContents());
    }
    auto const reserved = model.pool.getStats().reservedBytes;
    sleepTag(ownTag());
    EXPECT_EQ(model.pool.getStats().reservedBytes, reserved);
    EXPECT_TRUE(model.hasAllContents());
    wakeTag(ownTag());
    EXPECT_TRUE(model.hasAllContents());
    EXPECT_TRUE(model.leavesNothing());
}

} // namespace
} // namespace tensorhold::test
