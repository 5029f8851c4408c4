// Tensors whose indices do not fit in 31 or 32 bits.

#include "copy/region.h"

#include <cstring>
#include <functional>

namespace tensorhold::test
{
namespace
{

constexpr std::int64_t kHugeRows = 65'543;
constexpr std::int64_t kPeriod = Region::kPeriod;
constexpr std::int64_t kWindow = 4096;
constexpr std::uint8_t kUntouched = 0xFF;
constexpr auto kHugeType = DataType::kFP8;

//! The parameter is the number of columns.
class HugeTensor : public WithCopyStream, public testing::WithParamInterface<std::int64_t>
{
protected:
    void SetUp() override
    {
        if (onStandIn())
        {
            GTEST_SKIP() << "needs a GPU: the stand-in would take minutes and many GiB of host memory";
        }
        tile.scramble(kHugeType);
        mSource = BufferManager::gpuSync(count);
        mDestination = BufferManager::gpuSync(count + kWindow);
        source = TensorRef::of(mSource->data(), kHugeType, dims({kHugeRows, columns}));
        destination = TensorRef::of(mDestination->data(), kHugeType, source.shape);

        auto const first = devicePointer(source.data);
        writeDevice(source.data, tile.model());
        for (auto done = tileBytes; done < count; done *= 2)
        {
            require(cuMemcpyAsync(first + done, first, std::min(done, count - done), stream.get()));
        }
        fillDevice(destination.data, kUntouched, count + kWindow, stream);
    }

    [[nodiscard]] std::uint8_t sourceAt(std::int64_t index) const
    {
        return tile.data()[index % kPeriod];
    }

    //! Compares windows across the destination, around the powers of two, and past its end.
    void expectDestination(std::function<std::uint8_t(std::int64_t)> const& expected)
    {
        finish(stream);
        std::vector starts{count - kWindow / 2};
        for (std::int64_t part = 0; part < 61; ++part)
        {
            starts.push_back(count / 61 * part);
        }
        for (auto edge = std::int64_t{1} << 31; edge < count; edge *= 2)
        {
            starts.insert(starts.end(), {edge - kWindow / 2, count - edge - kWindow / 2});
        }
        for (auto const start : starts)
        {
            auto const window = readDevice(static_cast<std::uint8_t*>(destination.data) + start, kWindow);
            for (auto index = start; index < start + kWindow; ++index)
            {
                ASSERT_EQ(window[index - start], index < count ? expected(index) : kUntouched) << "at " << index;
            }
        }
    }

    std::int64_t const columns = GetParam();
    std::int64_t const count = kHugeRows * columns;
    std::int64_t const tileBytes = 256 * kPeriod;
    Region tile{Place::kCPU, static_cast<std::size_t>(tileBytes)};
    TensorRef source;
    TensorRef destination;

private:
    IBuffer::UniquePtr mSource;
    IBuffer::UniquePtr mDestination;
};

TEST_P(HugeTensor, GoesToPageableMemoryAndBack)
{
    auto const host = BufferManager::cpu(source.shape, kHugeType);
    copy(source, TensorRef::of(*host), stream);
    for (std::int64_t start = 0; start < count; start += tileBytes)
    {
        auto const* const piece = static_cast<std::uint8_t const*>(host->data()) + start;
        ASSERT_EQ(std::memcmp(piece, tile.data(), std::min(tileBytes, count - start)), 0) << "from " << start;
    }
    copy(TensorRef::of(*host), destination, stream);
    expectDestination([&](std::int64_t index) { return sourceAt(index); });
}

TEST_P(HugeTensor, IsTransposed)
{
    copy(source.permute({1, 0}), destination.reshape(dims({columns, kHugeRows})), stream);
    expectDestination([&](std::int64_t index) { return sourceAt(index % kHugeRows * columns + index / kHugeRows); });
}

TEST_P(HugeTensor, IsFlippedWholeOrByRows)
{
    copy(source.reshape(dims({count})).flip(0), destination.reshape(dims({count})), stream);
    expectDestination([&](std::int64_t index) { return sourceAt(count - 1 - index); });
    copy(source, destination.flip(0), stream);
    expectDestination(
        [&](std::int64_t index) { return sourceAt((kHugeRows - 1 - index / columns) * columns + index % columns); });
}

TEST_P(HugeTensor, IsConverted)
{
    copy(source, destination.reinterpret(DataType::kFP8_E5M2), stream, Conversion::kALLOWED);
    expectDestination(
        [&](std::int64_t index) { return convertExact(sourceAt(index), kHugeType, DataType::kFP8_E5M2); });
}

TEST_P(HugeTensor, IsFilledWholeOrInPart)
{
    auto const bytes = destination.reinterpret(DataType::kUINT8);
    fill(bytes, 3, stream);
    fill(bytes.narrow(1, 1, columns - 1), 5, stream);
    expectDestination([&](std::int64_t index) { return index % columns == 0 ? 3 : 5; });
}

INSTANTIATE_TEST_SUITE_P(Above2To31, HugeTensor, testing::Values(32'784));
INSTANTIATE_TEST_SUITE_P(Above2To32, HugeTensor, testing::Values(65'551));

} // namespace
} // namespace tensorhold::test
