#pragma once

#include "memory/pool/fixtures.h"
#include "support/expect.h"
#include "tensorhold/tensorhold.h"

namespace tensorhold::test
{

inline constexpr TagOptions kSleepable{.isSleepable = true};

//! Tags last as long as the process, so each test has its own.
[[nodiscard]] inline std::string ownTag(std::string const& suffix = {})
{
    return testing::UnitTest::GetInstance()->current_test_info()->name() + suffix;
}

[[nodiscard]] inline TagStats statsOf(std::string const& tag, std::optional<int> device = {})
{
    auto const all = getTagStats(device);
    return all.at(std::ranges::find(all, tag, &TagStats::name) - all.begin());
}

[[nodiscard]] inline Span takeUnder(
    std::string const& tag, TagOptions const& options, DevicePool& pool, std::size_t bytes, StreamRef stream = {})
{
    TagScope const scope{tag, options};
    return take(pool, bytes, stream);
}

[[nodiscard]] inline Shape bytesShape(std::size_t bytes)
{
    return {1, {static_cast<std::int64_t>(bytes)}};
}

[[nodiscard]] inline Span spanOf(ITensor& tensor)
{
    return {tensor.data(), tensor.getSizeInBytes()};
}

//! By the driver's count.
[[nodiscard]] inline std::size_t freeOnDevice()
{
    std::size_t available{};
    std::size_t total{};
    require(cuMemGetInfo(&available, &total));
    return available;
}

} // namespace tensorhold::test
