// The files in release-0.1.0/ were written by that release. They stand for what users have stored, so never write them
// again with a later one.

#include "support/expect.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/io/checkpoint.h"
#include "tensorhold/io/npy.h"
#include "tensorhold/io/trace.h"

#include <filesystem>
#include <tuple>

namespace tensorhold::test
{
namespace
{

using Bytes = std::vector<std::uint8_t>;

std::string const kFolder = "tests/io/release-0.1.0/";

//! What was saved for `count` elements of a type.
Bytes savedBytes(DataType type, std::size_t count)
{
    Bytes bytes(count * common::getDTypeSizeInBits(type) / 8);
    for (std::size_t index = 0; index < bytes.size(); ++index)
    {
        auto const value = static_cast<std::size_t>(type) * 37 + index * 11 + 1;
        bytes[index] = static_cast<std::uint8_t>(type == DataType::kBOOL ? value % 2 : value);
    }
    return bytes;
}

void expectTensor(ITensor const& tensor, DataType type, Shape const& shape, Bytes const& bytes)
{
    EXPECT_EQ(tensor.getDataType(), type);
    EXPECT_EQ(ITensor::toString(tensor.getShape()), ITensor::toString(shape));
    auto const* const data = static_cast<std::uint8_t const*>(tensor.data());
    EXPECT_EQ(Bytes(data, data + tensor.getSizeInBytes()), bytes);
}

void expectWhole(std::string const& path, std::size_t files)
{
    SCOPED_TRACE(path);
    Checkpoint const checkpoint{kFolder + path};
    EXPECT_EQ(checkpoint.getFiles().size(), files);
    EXPECT_EQ(checkpoint.getMetadata(), (Metadata{{"format", "pt"}, {"note", "a \"quoted\" café\nover two lines"}}));

    auto tensors = checkpoint.load(BufferManager{}, MemoryType::kCPU);
    ASSERT_EQ(tensors.size(), 24U); // The 22 types that the format has, and the two below.
    EXPECT_EQ(checkpoint.find("scalar")->shape.nbDims, 0);
    expectTensor(*tensors.at("scalar"), DataType::kFLOAT, Shape{1, {1}}, savedBytes(DataType::kFLOAT, 1));
    expectTensor(*tensors.at("empty"), DataType::kFLOAT, Shape{2, {0, 4}}, {});
    tensors.erase("scalar");
    tensors.erase("empty");
    for (auto const& [name, tensor] : tensors)
    {
        SCOPED_TRACE(name);
        EXPECT_EQ(tensor->getDataTypeName(), name);
        expectTensor(*tensor, tensor->getDataType(), Shape{2, {2, 4}}, savedBytes(tensor->getDataType(), 8));
    }
}

TEST(EarlierRelease, ItsCheckpointOpensWhole)
{
    expectWhole("single.safetensors", 1);
}

TEST(EarlierRelease, ItsShardsOpenWholeByEachPath)
{
    for (auto const* const path : {"sharded", "sharded/model.safetensors", "sharded/model.safetensors.index.json"})
    {
        expectWhole(path, 3);
    }
}

TEST(EarlierRelease, ItsNpyFilesOpenWhole)
{
    int files = 0;
    for (auto const& file : std::filesystem::directory_iterator{kFolder + "npy"})
    {
        SCOPED_TRACE(file.path().string());
        ++files;
        auto const tensor = loadNpy(BufferManager{}, file.path(), MemoryType::kCPU);
        if (file.path().stem() == "bfloat16")
        {
            // It was widened to float, whose low half is zero.
            auto const narrow = savedBytes(DataType::kBF16, 8);
            Bytes wide;
            for (std::size_t index = 0; index < narrow.size(); index += 2)
            {
                wide.insert(wide.end(), {0, 0, narrow[index], narrow[index + 1]});
            }
            expectTensor(*tensor, DataType::kFLOAT, Shape{2, {2, 4}}, wide);
        }
        else
        {
            EXPECT_EQ(tensor->getDataTypeName(), file.path().stem().string());
            expectTensor(*tensor, tensor->getDataType(), Shape{2, {2, 4}}, savedBytes(tensor->getDataType(), 8));
        }
    }
    EXPECT_EQ(files, 17);
}

TEST(EarlierRelease, ItsTraceOpensWhole)
{
    using enum detail::TraceEvent::Kind;
    using Row = std::tuple<detail::TraceEvent::Kind, std::uint64_t, std::size_t, std::uint32_t, int, std::size_t>;
    constexpr std::uint64_t kStart = ((7 * 60 + 7) * 60 + 40) * 1'000'000ULL + 536'000;

    auto const history = detail::readTraceHistory(kFolder + "trace.csv");
    EXPECT_EQ(history.timeProblem + history.reservedProblem, "");
    // That release guarded no formula, so each apostrophe is a tag's own. It also allowed U+0085 in a name.
    EXPECT_EQ(
        history.tags, (std::vector<std::string>{"", "weights", "kv, \"paged\" ", "=1+1", "'=a;'b", "café\xC2\x85"}));
    EXPECT_EQ(history.streams, (std::vector<std::uint64_t>{0, 0x10040, 0x10020}));

    std::vector<Row> rows;
    for (auto const& each : history.events)
    {
        rows.emplace_back(
            each.kind, each.microseconds - kStart, each.bytes, each.tag, each.stream, each.reservedBytes / kMiB);
    }
    std::vector<Row> const expected{
        {kALLOCATE, 27, 1000, 0, 0, 2},
        {kALLOCATE, 188, 1 * kMiB, 1, 1, 2},
        {kALLOCATE, 305, 2 * kMiB, 2, 1, 4},
        {kALLOCATE, 397, 3 * kMiB, 3, 1, 8},
        {kALLOCATE, 488, 4 * kMiB, 4, 1, 12},
        {kALLOCATE, 567, 5 * kMiB, 5, 1, 16},
        {kFAILURE, 593, 2048 * kMiB, 0, 0, 16},
        {kFREE, 885, 1 * kMiB, 1, 1, 16},
        {kFREE, 895, 2 * kMiB, 2, 1, 16},
        {kFREE, 905, 3 * kMiB, 3, 1, 16},
        {kFREE, 914, 4 * kMiB, 4, 1, 16},
        {kFREE, 922, 5 * kMiB, 5, 1, 16},
        {kFREE, 930, 1000, 0, 0, 16},
        {kOTHER, 1177, 0, 0, 0, 0},
    };
    EXPECT_EQ(rows, expected);
    EXPECT_EQ(history.trace.calls.size(), 12U);
    EXPECT_EQ(history.trace.peakLiveBytes, 15 * kMiB + 1000);
}

} // namespace
} // namespace tensorhold::test
