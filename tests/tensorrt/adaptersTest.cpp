// The adapters, called as TensorRT calls them. No engine runs.

#include "tensorhold/tensorhold.h"

#include "io/scratchFolder.h"
#include "support/blockedStream.h"
#include "tags/contents.h"
#include "tensorrt/fakeEngine.h"

namespace tensorhold::test
{

#ifdef WITH_REAL_TENSORRT
//! Only compiled.
[[maybe_unused]] void bindRealContext(nvinfer1::IRuntime& runtime, nvinfer1::IExecutionContext& context)
{
    BufferManager const manager;
    tensorrt::GpuAllocator allocator;
    runtime.setGpuAllocator(&allocator);
    context.setTemporaryStorageAllocator(&allocator);
    tensorrt::OutputAllocator outputs{context.getEngine(), manager};
    tensorrt::bindTensors(context, {}, &outputs);
}
#endif

namespace
{

using Mode = nvinfer1::TensorIOMode;
using TrtType = nvinfer1::DataType;

//! Collects the log for a scope.
class KeptLog
{
public:
    KeptLog()
    {
        setLogHandler([this](LogLevel /*level*/, std::string_view message) { text += message; });
    }

    KeptLog(KeptLog const&) = delete;
    KeptLog& operator=(KeptLog const&) = delete;

    ~KeptLog()
    {
        setLogHandler({});
    }

    std::string text;
};

TEST(TensorRtTypes, ConvertBothWays)
{
    EXPECT_EQ(ITensor::toString(tensorrt::toShape(tensorrt::toDims(Shape{2, {3, 5}}))), "(3, 5)");
    EXPECT_EQ(tensorrt::toDataType(tensorrt::toTensorRtType(DataType::kBF16)), DataType::kBF16);
    EXPECT_THROW_WITH(tensorrt::toTensorRtType(DataType::kDOUBLE), Error, "no type for double");
}

TEST(TensorRtGpuAllocator, AlignsAndCountsInThePool)
{
    CudaStream const stream;
    tensorrt::GpuAllocator allocator;
    auto const before = DevicePool::forDevice(0).getStats().liveBytes;
    for (auto* const handle : {stream.get(), cudaStream_t{}})
    {
        auto* const odd = allocator.allocateAsync(256, 0, 0, handle);
        auto* const block = allocator.allocateAsync(1000, 512, 0, handle);
        EXPECT_EQ(devicePointer(block) % 512, 0);
        EXPECT_EQ(DevicePool::forDevice(0).getStats().liveBytes, before + 1256);
        EXPECT_TRUE(allocator.deallocateAsync(block, handle) && allocator.deallocateAsync(odd, handle));
        EXPECT_EQ(allocator.allocateAsync(0, 512, 0, handle), nullptr);
        EXPECT_TRUE(allocator.deallocateAsync(nullptr, handle));
    }
    EXPECT_EQ(DevicePool::forDevice(0).getStats().liveBytes, before);
}

TEST(TensorRtGpuAllocator, LogsWhatItCannotThrow)
{
    DevicePool pool{{.limit = 4 * kMiB}};
    tensorrt::GpuAllocator allocator{pool};
    KeptLog const log;
    EXPECT_EQ(allocator.allocateAsync(8 * kMiB, 0, 0, nullptr), nullptr);
    int onStack{};
    EXPECT_FALSE(tensorrt::GpuAllocator{}.deallocateAsync(&onStack, nullptr));
    EXPECT_TRUE(containsAll(log.text, {"limit", "not from Tensorhold's pool"}));
}

TEST(TensorRtGpuAllocator, KeepsWhatWasFreedWithoutAStreamFromReuseWhileAnyStreamRuns)
{
    DevicePool pool;
    tensorrt::GpuAllocator allocator{pool};
    Span const first{allocator.allocateAsync(kLarge, 512, 0, nullptr), kLarge};
    BlockedStream running;
    fill(first, 1, running);
    ASSERT_TRUE(allocator.deallocateAsync(first.data, nullptr));
    EXPECT_FALSE(first.overlaps({allocator.allocateAsync(kLarge, 512, 0, nullptr), kLarge}));
}

TEST(TensorRtEngineFileReader, ReadsAndSeeksIntoAnyMemory)
{
    ScratchFolder const folder;
    std::mt19937 random{1};
    auto const bytes = noise(3 * kMiB + 5, random);
    tensorrt::EngineFileReader reader{
        folder.write("model.engine", {reinterpret_cast<char const*>(bytes.data()), bytes.size()})};
    BufferManager const manager;
    auto* const stream = manager.getStream().get();
    auto const weights = manager.gpu(3 * kMiB);
    Bytes header(3);
    EXPECT_EQ(reader.read(header.data(), 3, stream), 3);
    EXPECT_EQ(header, Bytes(bytes.begin(), bytes.begin() + 3));
    EXPECT_EQ(reader.read(weights->data(), 3 * kMiB, stream), 3 * kMiB);
    EXPECT_TRUE(has({weights->data(), 3 * kMiB}, {bytes.begin() + 3, bytes.end() - 2}));
    EXPECT_EQ(reader.read(header.data(), 3, stream), 2);
    EXPECT_EQ(reader.read(header.data(), 3, stream), 0);
    EXPECT_EQ(reader.read(header.data(), -1, stream), -1);

    using enum nvinfer1::SeekPosition;
    EXPECT_FALSE(reader.seek(1, kCUR) || reader.seek(-1, kSET) || reader.seek(INT64_MIN, kEND));
    EXPECT_TRUE(reader.seek(7, kSET) && reader.seek(-2, kCUR));
    EXPECT_EQ(reader.read(header.data(), 1, stream), 1);
    EXPECT_EQ(header[0], bytes[5]);
    EXPECT_TRUE(reader.seek(-1, kEND));
    EXPECT_EQ(reader.read(header.data(), 1, stream), 1);
    EXPECT_EQ(header[0], bytes.back());
}

TEST(TensorRtEngineFileReader, NamesAFileThatIsMissingOrHasShrunk)
{
    ScratchFolder const folder;
    EXPECT_THROW_WITH(tensorrt::EngineFileReader{folder.path("absent.engine")}, Error, "absent.engine");
    auto const path = folder.write("model.engine", "four");
    tensorrt::EngineFileReader reader{path};
    std::array<char, 5> text{};
    EXPECT_THROW_WITH(RawFile{path}.read(1, 4, text.data()), Error, "4 bytes from offset 1 pass its end at 4");
    std::filesystem::resize_file(path, 1);
    KeptLog const log;
    EXPECT_EQ(reader.read(text.data(), 4, nullptr), -1);
    EXPECT_TRUE(containsAll(log.text, {"model.engine"}));
}

class TensorRtBinding : public testing::Test
{
protected:
    [[nodiscard]] ITensor::SharedPtr gpu(Shape const& shape, DataType type) const
    {
        return manager.gpu(shape, type);
    }

    FakeEngine engine{{{"ids", Mode::kINPUT, TrtType::kINT32, {2, {-1, 16}}},
        {"count", Mode::kINPUT, TrtType::kINT64, {0, {}}, nvinfer1::TensorLocation::kHOST},
        {"logits", Mode::kOUTPUT, TrtType::kHALF, {2, {-1, 32}}},
        {"found", Mode::kOUTPUT, TrtType::kINT32, {2, {2, -1}}},
        {"total", Mode::kOUTPUT, TrtType::kINT64, {0, {}}, nvinfer1::TensorLocation::kHOST}}};
    FakeContext context{engine};
    BufferManager manager{std::make_shared<CudaStream>()};
    tensorrt::OutputAllocator outputs{engine, manager};
    ITensor::TensorMap tensors{{"ids", gpu({2, {4, 16}}, DataType::kINT32)},
        {"count", BufferManager::cpu(Shape{1, {1}}, DataType::kINT64)}, {"logits", gpu({2, {4, 32}}, DataType::kHALF)}};
};

TEST_F(TensorRtBinding, SetsShapesAndAddressesAndLeavesTheRestToTheAllocator)
{
    tensorrt::bindTensors(context, tensors, &outputs);
    EXPECT_EQ(context.batch, 4);
    for (auto const& [name, tensor] : tensors)
    {
        EXPECT_EQ(context.addresses[name], tensor->data()) << name;
    }
    EXPECT_EQ(context.allocators["found"], &outputs);

    auto const logits = tensors.extract("logits").mapped();
    tensorrt::bindTensors(context, tensors, &outputs);
    EXPECT_EQ(context.addresses["logits"], nullptr);
    tensors["logits"] = logits;
    tensorrt::bindTensors(context, tensors, &outputs);
    EXPECT_EQ(context.allocators["logits"], nullptr);
}

TEST_F(TensorRtBinding, GivesEmptyTensorsAddressesOfTheirOwn)
{
    tensors["ids"]->reshape({2, {0, 16}});
    tensors["logits"]->reshape({2, {0, 32}});
    tensorrt::bindTensors(context, tensors, &outputs);
    EXPECT_NE(context.addresses["ids"], nullptr);
    EXPECT_NE(context.addresses["ids"], context.addresses["logits"]);
}

TEST_F(TensorRtBinding, NamesEveryMismatchAtOnce)
{
    tensors["idz"] = tensors["ids"];
    tensors["ids"] = gpu({2, {4, 15}}, DataType::kINT32);
    tensors["count"] = gpu({1, {1}}, DataType::kINT64);
    tensors["logits"] = gpu({2, {4, 32}}, DataType::kFLOAT);
    EXPECT_THROW_WITH(tensorrt::bindTensors(context, tensors), Error, R"("idz" is no input or output)",
        R"("ids" has the shape (4, 15), but the engine wants (-1, 16))", R"("count" is in GPU memory)",
        R"("logits" is float, but the engine wants half)", R"("found" is missing)");
    EXPECT_TRUE(context.addresses.empty());
}

TEST_F(TensorRtBinding, RefusesWhatWouldGiveWrongResults)
{
    auto const expectRefusal = [&](std::string const& name, ITensor::SharedPtr tensor, char const* text)
    {
        auto changed = tensors;
        changed[name] = std::move(tensor);
        EXPECT_THROW_WITH(tensorrt::bindTensors(context, changed, &outputs), Error, name, text);
    };
    expectRefusal("ids", nullptr, "is missing");
    expectRefusal("ids", ITensor::slice(tensors["ids"], 1), "not aligned to 256");
    expectRefusal("ids", BufferManager::cpu(Shape{2, {4, 16}}, DataType::kINT32), "wants it on the GPU");
    expectRefusal("ids", gpu({2, {9, 16}}, DataType::kINT32), "profile does not allow");
    expectRefusal("logits", gpu({2, {3, 32}}, DataType::kHALF), "the engine wants (4, 32)");
    expectRefusal("found", gpu({2, {2, 3}}, DataType::kINT32), "only a run can tell");

    if (deviceCount() > 1)
    {
        common::setDevice(1);
        expectRefusal("ids", tensors["ids"], "is on GPU 0");
        common::setDevice(0);
    }

    ITensor::SharedPtr sleeping;
    {
        TagScope const scope{ownTag(), kSleepable};
        sleeping = gpu({2, {4, 16}}, DataType::kINT32);
    }
    sleepTag(ownTag());
    expectRefusal("ids", sleeping, "asleep");

    engine.tensors[0].format = nvinfer1::TensorFormat::kCHW2;
    expectRefusal("ids", tensors["ids"], "not row-major");
}

TEST_F(TensorRtBinding, OutputsAreTensorsThatOutliveTheNextRun)
{
    EXPECT_THROW_WITH(outputs.get("found"), Error, "no run has produced");
    EXPECT_THROW_WITH(outputs.get("ids"), Error, "no output");
    auto const run = [&](std::int64_t columns, std::uint8_t byte)
    {
        auto* const address = outputs.reallocateOutputAsync("found", nullptr, 64, 512, manager.getStream().get());
        EXPECT_EQ(devicePointer(address) % 512, 0);
        fill({address, 64}, byte, manager.getStream());
        outputs.notifyShape("found", nvinfer1::Dims{2, {2, columns}});
        return outputs.get("found");
    };
    auto const first = run(3, 1);
    auto const second = run(8, 2);
    manager.getStream().synchronize();
    EXPECT_TRUE(first->shapeEquals({2, 3}) && first->getDataType() == DataType::kINT32);
    EXPECT_TRUE(holds(spanOf(*first), 1) && holds(spanOf(*second), 2));
    EXPECT_EQ(run(0, 3)->getSize(), 0);

    *static_cast<std::int64_t*>(outputs.reallocateOutputAsync("total", nullptr, 8, 8, nullptr)) = 7;
    outputs.notifyShape("total", nvinfer1::Dims{});
    EXPECT_EQ(*bufferCast<std::int64_t>(*outputs.get("total")), 7);
}

TEST_F(TensorRtBinding, AnOutputOfAnotherStreamIsNotReusedUnderItsRun)
{
    BlockedStream running;
    Span const first{outputs.reallocateOutputAsync("found", nullptr, kLarge, 256, running.get()), kLarge};
    fill(first, 1, running);
    EXPECT_FALSE(first.overlaps({outputs.reallocateOutputAsync("found", nullptr, kLarge, 256, nullptr), kLarge}));
}

TEST_F(TensorRtBinding, AnOutputThatDidNotFitThrowsWhenItIsAskedFor)
{
    EXPECT_EQ(outputs.reallocateOutputAsync("found", nullptr, UINT64_MAX, 512, nullptr), nullptr);
    EXPECT_THROW(static_cast<void>(outputs.get("found")), OutOfMemory);
}

} // namespace
} // namespace tensorhold::test
