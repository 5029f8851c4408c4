#include "checkpoint/fixture.h"
#include "support/blockedStream.h"

#include <sys/resource.h>

namespace tensorhold::test
{
namespace
{

using Save = CheckpointFixture;

TEST_F(Save, ReadsAnyMemoryAndStrides)
{
    auto const shape = ITensor::makeShape({30, 50, 7});
    auto const checkpoint = saveCounting(shape);
    for (auto const memory : kMemories)
    {
        auto const tensor = checkpoint.load(mManager, memory).at("w");
        auto const ref = TensorRef::of(*tensor);
        for (auto const& view : {ref, ref.permute({2, 0, 1}).flip(1), ref.narrow(1, 3, 1).expand(shape)})
        {
            auto const path = mFolder.path("view.safetensors");
            saveSafetensors(std::array{NamedTensor{"v", view}}, path, mManager.getStream());
            EXPECT_TRUE(read(*Checkpoint{path}.load(mManager, MemoryType::kCPU).at("v")) == read(view));
        }
    }
}

TEST_F(Save, FollowsTheWorkQueuedOnItsStream)
{
    auto const tensor = mManager.gpu(ITensor::makeShape({8}), DataType::kINT32);
    mManager.getStream().synchronize();
    BlockedStream stream;
    fillDevice(tensor->data(), 0xFF, tensor->getSizeInBytes(), stream);
    stream.releaseAfter();
    saveSafetensors(std::array{NamedTensor{"w", TensorRef::of(*tensor)}}, mPath, stream);
    EXPECT_EQ(read(*Checkpoint{mPath}.load(mManager, MemoryType::kCPU).at("w")), Values(8, -1));
}

TEST_F(Save, AFailedOrCancelledOneLeavesTheEarlierShardsWhole)
{
    auto const shape = ITensor::makeShape({1024});
    auto const saveFrom = [&](std::int32_t first, std::stop_token const& stop = {})
    {
        auto const values = countFrom(first, 1024);
        std::array const tensors{NamedTensor{"a", refOf(values, shape)}, NamedTensor{"b", refOf(values, shape)}};
        return saveSafetensors(tensors, mPath, {}, {{{}, stop}, {{"format", "pt"}}, 4096});
    };
    auto const readB = [&] { return read(*Checkpoint{mFolder.path()}.load(mManager, MemoryType::kCPU).at("b")); };
    EXPECT_EQ(saveFrom(1), mPath + ".index.json");
    auto const files = listFiles();
    EXPECT_EQ(files,
        (std::set<std::string>{
            "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "model.safetensors.index.json"}));

    rlimit wide{};
    getrlimit(RLIMIT_FSIZE, &wide);
    rlimit const narrow{1000, wide.rlim_max};
    setrlimit(RLIMIT_FSIZE, &narrow);
    auto const refusal = throwsWith<Error>([&] { saveFrom(2); }, {"model-00001", "too large"});
    setrlimit(RLIMIT_FSIZE, &wide);
    EXPECT_TRUE(refusal);
    std::stop_source source;
    source.request_stop();
    EXPECT_THROW(saveFrom(3, source.get_token()), Cancelled);
    EXPECT_EQ(listFiles(), files);
    EXPECT_EQ(readB(), countFrom(1, 1024));

    saveFrom(4);
    EXPECT_EQ(listFiles().size(), 3U);
    EXPECT_EQ(readB(), countFrom(4, 1024));
    EXPECT_EQ(Checkpoint{mPath}.getMetadata(), (Metadata{{"format", "pt"}}));
}

TEST_F(Save, DoesNotWriteOverAnIndex)
{
    Values const values{1};
    auto const ref = refOf(values, {});
    auto const index = mFolder.write("model.safetensors.index.json", "{}");
    EXPECT_THROW_WITH(saveSafetensors(std::array{NamedTensor{"w", ref}}, index), Error, index, "name of an index");
    EXPECT_THROW_WITH(saveNpy(ref, index), Error, index, "name of an index");
    EXPECT_EQ(readFile(index), "{}");
}

TEST_F(Save, NpyRoundTripsFromAndToEachMemory)
{
    auto const shape = ITensor::makeShape({3, 5});
    auto const checkpoint = saveCounting(shape);
    auto const path = mFolder.path("array.npy");
    for (auto const memory : kMemories)
    {
        saveNpy(mManager, *checkpoint.load(mManager, memory).at("w"), path);
        auto const tensor = loadNpy(mManager, path, memory);
        EXPECT_EQ(tensor->getMemoryType(), memory);
        EXPECT_TRUE(ITensor::shapeEquals(tensor->getShape(), shape));
        EXPECT_EQ(read(*tensor), countFrom(0, 15));
    }
    EXPECT_THROW_WITH(loadNpy(mManager, mPath, MemoryType::kCPU), Error, mPath, ".npy");
}

TEST_F(Save, NpyWidensBf16AndRefusesWhatNumPyLacks)
{
    auto const path = mFolder.path("array.npy");
    std::uint16_t const oneAndAHalf = 0x3FC0;
    saveNpy(TensorRef::of(&oneAndAHalf, DataType::kBF16, {}), path);
    auto const tensor = loadNpy(mManager, path, MemoryType::kCPU);
    EXPECT_TRUE(ITensor::shapeEquals(tensor->getShape(), ITensor::makeShape({1})));
    EXPECT_EQ(*bufferCast<float>(*tensor), 1.5F);
    EXPECT_THROW_WITH(saveNpy(TensorRef::of(&oneAndAHalf, DataType::kFP8, {}), path), Error, path, "NumPy has no");
}

} // namespace
} // namespace tensorhold::test
