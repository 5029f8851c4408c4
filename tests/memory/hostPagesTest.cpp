// What host memory takes of the kernel, and gives back to it.

#include "support/child.h"
#include "support/gpu.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/growableTensor.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

namespace tensorhold::test
{
namespace
{

std::ptrdiff_t countMappings()
{
    std::ifstream file{"/proc/self/maps"};
    return std::count(std::istreambuf_iterator<char>{file}, {}, '\n');
}

bool isResident(void* page)
{
    unsigned char state = 0;
    return mincore(page, 1, &state) == 0 && (state & 1) != 0;
}

//! From now on `fallocate` fails in this process, as it does for a hole in a `memfd` under gVisor.
bool refuseFallocate()
{
    std::array<sock_filter, 4> program{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    sock_fprog const filter{program.size(), program.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST(HostPages, SmallPinnedBlocksShareTheKernelsMappings)
{
    SKIP_UNLESS_STAND_IN("the real driver makes mappings of its own");
    auto const before = countMappings();
    std::vector<IBuffer::UniquePtr> blocks(2000);
    std::ranges::generate(blocks, [] { return BufferManager::pinned(1); });
    EXPECT_LT(countMappings(), before + 100);
}

TEST(HostPages, ASmallPinnedBlockGivesItsMemoryBackWhileItsNeighboursLive)
{
    SKIP_UNLESS_STAND_IN("a real GPU's machine may lack the system calls that show this");
    auto const pageSize = static_cast<std::size_t>(getpagesize());
    auto block = BufferManager::pinned(1);
    auto const neighbour = BufferManager::pinned(1);
    // With an old size of 0, this maps the same shared page once more.
    auto* const witness = mremap(block->data(), 0, pageSize, MREMAP_MAYMOVE);
    EXPECT_TRUE(isResident(witness));
    block.reset();
    EXPECT_FALSE(isResident(witness));
    munmap(witness, pageSize);
}

TEST(HostPages, APageThatMovesLeavesNoMemoryBehind)
{
    constexpr std::size_t kBytes = 32 * kMiB;
    DevicePool pool{{.pages = PageKind::kHOST, .limit = 3 * kBytes}};
    auto* const first = static_cast<char*>(std::memset(pool.allocate(kBytes), 1, kBytes));
    auto* const second = pool.allocate(kBytes);
    pool.free(first);
    auto* const larger = pool.allocate(2 * kBytes);
    ASSERT_GT(pool.getStats().pagesMoved, 0U);
    EXPECT_EQ(first[kBytes / 2], 0) << "private memory reads as zeros once it has been given back";
    pool.free(second);
    pool.free(larger);
}

TEST(HostPages, ATrimAndAShrinkWorkWhereHolesCannotBePunched)
{
    if (!succeedsInAChild(refuseFallocate))
    {
        GTEST_SKIP() << "this kernel takes no seccomp filter";
    }
    EXPECT_TRUE(succeedsInAChild(
        []
        {
            constexpr std::size_t kBytes = 8 * kMiB;
            bool isRight = refuseFallocate();
            DevicePool pool{{.pages = PageKind::kHOST}};
            pool.free(std::memset(pool.allocate(kBytes), 1, kBytes));
            pool.trim();
            isRight = isRight && pool.getStats().reservedBytes == 0;

            auto const shape = ITensor::makeShape({kBytes});
            GrowableTensor tensor{shape, shape, DataType::kUINT8, pool};
            auto const* const data = static_cast<char*>(std::memset(tensor.data(), 2, kBytes));
            tensor.resize(1);
            isRight = isRight && pool.getStats().reservedBytes == 2 * kMiB;
            // The memory really went back, so neither earlier value can return.
            tensor.resize(kBytes);
            return isRight && data[0] == 2 && data[kBytes - 1] == 0;
        }));
}

} // namespace
} // namespace tensorhold::test
