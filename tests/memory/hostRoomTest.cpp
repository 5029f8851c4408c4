// Host commits on a machine that has no memory left.

#include "io/scratchFolder.h"
#include "support/child.h"
#include "support/expect.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/tensor/growableTensor.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <sched.h>
#include <sys/mount.h>

#include <fstream>

namespace tensorhold::test
{
namespace
{

TEST(HostRoom, SmallCommitsAndResizesAddUpToACheck)
{
    ScratchFolder const folder;
    std::string const meminfo = folder.path("meminfo");
    std::ofstream{meminfo} << "MemAvailable: 1024 kB\n";
    // Only the child that calls this sees the file.
    auto const pretendToBeFull = [&]
    {
        return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0
            && mount(meminfo.c_str(), "/proc/meminfo", nullptr, MS_BIND, nullptr) == 0;
    };
    if (!succeedsInAChild(pretendToBeFull))
    {
        GTEST_SKIP() << "a child cannot have a /proc/meminfo of its own here";
    }
    constexpr std::int64_t kRows = 12;
    auto const isRefusedInTheEnd = [](auto const& addRow)
    {
        auto const addAll = [&]
        {
            for (std::int64_t row = 0; row < kRows; ++row)
            {
                addRow(row);
            }
        };
        return throwsWith<OutOfMemory>(addAll, {"CPU memory", "available"});
    };
    auto const shape = ITensor::makeShape({kRows, 2 * kMiB});
    EXPECT_TRUE(succeedsInAChild(
        [&]
        {
            SparseTensor tensor{shape, DataType::kUINT8, MemoryType::kCPU};
            auto const addRow = [&](std::int64_t row) { commit(TensorRef::of(tensor).narrow(0, row, 1)); };
            addRow(0);
            bool const isRefused = pretendToBeFull() && isRefusedInTheEnd(addRow);
            addRow(0); // It has its page already.
            return isRefused;
        }));
    EXPECT_TRUE(succeedsInAChild(
        [&]
        {
            GrowableTensor tensor{ITensor::makeShape({1}), shape, DataType::kUINT8, MemoryType::kCPU};
            return pretendToBeFull() && isRefusedInTheEnd([&](std::size_t row) { tensor.resize(row * 2 * kMiB); });
        }));
}

} // namespace
} // namespace tensorhold::test
