// The C interface, with DLPack's own header. tests/install compiles it as C99 and as C++11.

#include <dlpack/dlpack.h>

#include "tensorhold/c.h"

#include "io/scratchFolder.h"
#include "support/blockedStream.h"
#include "support/standIn.h"
#include "tags/fixtures.h"
#include "tensorhold/interop/dlpackTypes.h"

#include <future>
#include <numeric>

#define EXPECT_OK(call) EXPECT_EQ(call, TENSORHOLD_OK) << tensorhold_last_error()
#define EXPECT_FAILURE(call, status, ...) \
    EXPECT_EQ(call, status);              \
    EXPECT_TRUE(containsAll(tensorhold_last_error(), {__VA_ARGS__}))

namespace tensorhold::test
{
namespace
{

constexpr DLDataType kFloat32{kDLFloat, 32, 1};
constexpr DLDevice kHost{kDLCPU, 0};
constexpr DLDevice kFirstGpu{kDLCUDA, 0};

tensorhold_stats poolStats()
{
    tensorhold_stats stats{};
    EXPECT_OK(tensorhold_get_stats(0, &stats));
    return stats;
}

class CInterface : public testing::Test
{
protected:
    void SetUp() override
    {
        EXPECT_OK(tensorhold_stream_create(0, &stream));
    }

    void TearDown() override
    {
        EXPECT_OK(tensorhold_stream_destroy(stream));
        EXPECT_OK(tensorhold_trim(0, 0));
        EXPECT_EQ(poolStats().reserved_bytes, 0);
    }

    [[nodiscard]] Span allocate(std::size_t bytes, char const* tag = nullptr) const
    {
        Span block{nullptr, bytes};
        EXPECT_OK(tensorhold_allocate_with(0, bytes, 4096, tag, stream, &block.data));
        EXPECT_EQ(devicePointer(block.data) % 4096, 0);
        return block;
    }

    tensorhold_stream stream{};
};

TEST_F(CInterface, TellsItsVersionsAndDevices)
{
    EXPECT_EQ(tensorhold_c_version(), TENSORHOLD_C_VERSION);
    EXPECT_EQ(std::ranges::count(std::string_view{tensorhold_version()}, '.'), 2);
    int count{};
    EXPECT_OK(tensorhold_device_count(&count));
    EXPECT_EQ(count, deviceCount());
}

TEST_F(CInterface, CountsAndLimits)
{
    EXPECT_OK(tensorhold_reset_peaks(0));
    EXPECT_OK(tensorhold_set_limit(0, 2 * kLarge));
    void* block{};
    EXPECT_OK(tensorhold_allocate(0, kLarge, stream, &block));
    EXPECT_EQ(poolStats().live_bytes, kLarge);
    EXPECT_EQ(poolStats().limit, 2 * kLarge);
    void* untouched = &block;
    EXPECT_FAILURE(tensorhold_allocate(0, 2 * kLarge, stream, &untouched), TENSORHOLD_OUT_OF_MEMORY,
        "tensorhold_allocate: ", "limit");
    EXPECT_EQ(untouched, &block);
    EXPECT_OK(tensorhold_free(block, stream));
    EXPECT_FAILURE(tensorhold_free(block, stream), TENSORHOLD_ERROR, "freed already");
    EXPECT_FAILURE(tensorhold_free(&block, stream), TENSORHOLD_ERROR, "not an address");
    EXPECT_OK(tensorhold_free(nullptr, stream));
    EXPECT_EQ(poolStats().peak_live_bytes, kLarge);
    EXPECT_OK(tensorhold_set_limit(0, TENSORHOLD_NO_LIMIT));

    EXPECT_OK(tensorhold_set_pinned_limit(kMiB));
    EXPECT_EQ(getPinnedLimit(), kMiB);
    EXPECT_OK(tensorhold_set_pinned_limit(TENSORHOLD_NO_LIMIT));
}

TEST_F(CInterface, KeepsARecordedBlockFromItsOwnStream)
{
    auto const block = allocate(kLarge);
    BlockedStream other;
    EXPECT_OK(tensorhold_record_stream(block.data, other.get()));
    EXPECT_OK(tensorhold_free(block.data, stream));
    auto const next = allocate(kLarge);
    EXPECT_FALSE(block.overlaps(next));
    EXPECT_OK(tensorhold_free(next.data, stream));
}

TEST_F(CInterface, SleepsWakesAndSwaps)
{
    std::array<Span, 2> blocks;
    for (std::uint8_t index = 0; auto const* const tag : {"c first", "c second"})
    {
        EXPECT_OK(tensorhold_define_tag(tag, 1, kMiB));
        blocks[index] = allocate(kSmall, tag);
        fill(blocks[index], index + 1, stream);
        ++index;
    }
    void* more{};
    EXPECT_FAILURE(tensorhold_allocate_with(0, kMiB, 0, "c first", stream, &more), TENSORHOLD_OUT_OF_MEMORY, "c first");
    EXPECT_OK(tensorhold_sleep("c second", 1));
    EXPECT_OK(tensorhold_swap("c first", "c second"));
    tensorhold_tag_stats stats{};
    EXPECT_OK(tensorhold_get_tag_stats("c first", &stats));
    EXPECT_TRUE(stats.is_asleep && stats.is_sleepable && stats.backup_bytes > 0 && stats.live_bytes == 0);
    EXPECT_EQ(stats.sleeping_bytes, kSmall);
    EXPECT_EQ(stats.limit, kMiB);

    EXPECT_OK(tensorhold_wake_on_stream("c first", stream));
    EXPECT_OK(tensorhold_stream_synchronize(0, stream));
    EXPECT_TRUE(holds(blocks[0], 1) && holds(blocks[1], 2));
    EXPECT_OK(tensorhold_sleep("c second", 0));
    EXPECT_OK(tensorhold_wake("c second"));
    EXPECT_TRUE(holds(blocks[1], 0));
    EXPECT_FAILURE(tensorhold_get_tag_stats("c third", &stats), TENSORHOLD_ERROR, "no tag");
    std::ranges::for_each(blocks, [&](Span block) { EXPECT_OK(tensorhold_free(block.data, stream)); });
}

TEST_F(CInterface, CopiesWithStridesAndConversion)
{
    std::array<float, 6> const values{0, 1, 2, 3, 4, 5};
    std::array<double, 6> back{};
    std::array<std::int64_t, 2> shape{2, 3};
    std::array<std::int64_t, 2> transposed{1, 2};
    auto const block = allocate(64);
    DLTensor const source{const_cast<float*>(values.data()), kHost, 2, kFloat32, shape.data(), nullptr, 0};
    DLTensor const onGpu{block.data, kFirstGpu, 2, kFloat32, shape.data(), nullptr, 8};
    DLTensor const wide{back.data(), kHost, 2, {kDLFloat, 64, 1}, shape.data(), transposed.data(), 0};
    EXPECT_OK(tensorhold_copy(&source, &onGpu, 0, stream));
    EXPECT_FAILURE(tensorhold_copy(&onGpu, &wide, 0, stream), TENSORHOLD_ERROR, "double");
    EXPECT_OK(tensorhold_copy(&onGpu, &wide, 1, stream));
    EXPECT_EQ(back, (std::array<double, 6>{0, 3, 1, 4, 2, 5}));
    EXPECT_OK(tensorhold_free(block.data, stream));
}

TEST_F(CInterface, DescribesAndLoadsEveryStoredType)
{
    ScratchFolder const folder;
    std::array<std::uint8_t, 64> stored{};
    std::iota(stored.begin(), stored.end(), 0);
    std::vector<NamedTensor> tensors;
    for (auto const& info : kDataTypes)
    {
        if (info.safetensorsName != nullptr)
        {
            tensors.push_back({info.name, TensorRef::of(stored.data(), info.type, Shape{2, {2, 4}})});
        }
    }
    saveSafetensors(tensors, folder.path("model.safetensors"));

    tensorhold_checkpoint* checkpoint{};
    EXPECT_FAILURE(tensorhold_checkpoint_open("absent.npy", &checkpoint), TENSORHOLD_ERROR, "absent.npy");
    EXPECT_OK(tensorhold_checkpoint_open(folder.path().c_str(), &checkpoint));
    std::size_t count{};
    EXPECT_OK(tensorhold_checkpoint_count(checkpoint, &count));
    ASSERT_EQ(count, tensors.size());
    std::vector<char const*> names(count);
    std::vector<DLTensor> targets(count);
    std::vector<Span> blocks;
    for (std::size_t index = 0; index < count; ++index)
    {
        std::size_t bytes{};
        EXPECT_OK(tensorhold_checkpoint_describe(checkpoint, index, &names[index], &bytes, &targets[index]));
        EXPECT_STREQ(getDataTypeInfo(fromDLDataType(targets[index].dtype)).name, names[index]);
        targets[index].data = blocks.emplace_back(allocate(bytes)).data;
        targets[index].device = kFirstGpu;
    }
    EXPECT_OK(tensorhold_checkpoint_load(checkpoint, count, names.data(), targets.data(), stream));
    for (auto const block : blocks)
    {
        EXPECT_EQ(readDevice(block.data, block.bytes), std::vector(stored.begin(), stored.begin() + block.bytes));
        EXPECT_OK(tensorhold_free(block.data, stream));
    }
    EXPECT_FAILURE(
        tensorhold_checkpoint_describe(checkpoint, count, nullptr, nullptr, nullptr), TENSORHOLD_ERROR, "no");
    tensorhold_checkpoint_close(checkpoint);
}

TEST_F(CInterface, RefusesNullsAndUnknownValues)
{
    constexpr auto kInvalid = TENSORHOLD_INVALID_ARGUMENT;
    EXPECT_FAILURE(tensorhold_allocate(0, 1, stream, nullptr), kInvalid, "`block` is null");
    EXPECT_FAILURE(tensorhold_get_stats(0, nullptr), kInvalid, "stats");
    EXPECT_FAILURE(tensorhold_sleep(nullptr, 1), kInvalid, "tag");
    EXPECT_FAILURE(tensorhold_swap("a", nullptr), kInvalid, "to_wake");
    EXPECT_FAILURE(tensorhold_copy(nullptr, nullptr, 0, stream), kInvalid, "source");
    EXPECT_FAILURE(tensorhold_checkpoint_load(nullptr, 0, nullptr, nullptr, stream), kInvalid, "checkpoint");
    EXPECT_FAILURE(tensorhold_set_log_level(6), kInvalid, "6");
    EXPECT_FAILURE(tensorhold_stream_destroy(CudaStream{}.get()), kInvalid, "not from");
    void* block{};
    EXPECT_FAILURE(tensorhold_allocate(-1, 1, stream, &block), TENSORHOLD_ERROR, "-1");
    EXPECT_FAILURE(tensorhold_stream_synchronize(99, stream), TENSORHOLD_ERROR, "99");
}

TEST_F(CInterface, EachThreadHasItsOwnLastError)
{
    EXPECT_NE(tensorhold_wake("mine"), TENSORHOLD_OK);
    auto const inOtherThread = [&]
    {
        EXPECT_STREQ(tensorhold_last_error(), "");
        EXPECT_FAILURE(tensorhold_wake("theirs"), TENSORHOLD_ERROR, "theirs");
        // This thread has no context.
        EXPECT_OK(tensorhold_free(allocate(kSmall).data, stream));
    };
    std::async(std::launch::async, inOtherThread).get();
    EXPECT_TRUE(containsAll(tensorhold_last_error(), {"tensorhold_wake: ", "mine"}));
}

TEST_F(CInterface, LogsThroughTheCallback)
{
    std::string log;
    auto const append = [](tensorhold_log_level level, char const* message, void* user)
    { *static_cast<std::string*>(user) += std::to_string(level) + message; };
    EXPECT_OK(tensorhold_set_log_callback(append, &log));
    logMessage(LogLevel::kINFO, "hidden");
    EXPECT_OK(tensorhold_set_log_level(TENSORHOLD_LOG_INFO));
    logMessage(LogLevel::kINFO, std::string_view{"shown, not this"}.substr(0, 5));
    EXPECT_OK(tensorhold_set_log_level(TENSORHOLD_LOG_WARNING));
    EXPECT_OK(tensorhold_set_log_callback(nullptr, nullptr));
    logMessage(LogLevel::kWARNING, "this line is meant for standard error");
    EXPECT_EQ(log, "2shown");
}

TEST_F(CInterface, ADriverFaultIsAStatus)
{
    SKIP_UNLESS_STAND_IN("it fails a driver call");
    InjectedFault const fault{1, "cuMemCreate"};
    void* block{};
    EXPECT_FAILURE(tensorhold_allocate(0, kLarge, stream, &block), TENSORHOLD_ERROR, "cuMemCreate");
}

} // namespace
} // namespace tensorhold::test
