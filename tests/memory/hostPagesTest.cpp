// What host memory takes of the kernel, and gives back to it.

#include "support/child.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "support/sanitizer.h"
#include "tensorhold/core/byteSize.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/runtime/bufferManager.h"
#include "tensorhold/tensor/growableTensor.h"
#include "tensorhold/tensor/sparseTensor.h"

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

//! Each test takes all of a child's mappings.
class MappingLimit : public testing::Test
{
protected:
    static constexpr std::size_t kRow = 2 * kMiB;

    void SetUp() override
    {
        SKIP_UNLESS_STAND_IN("a real GPU's machine may have a kernel that reports the limit but does not keep it");
        std::ifstream{"/proc/sys/vm/max_map_count"} >> mLimit;
        if (kIsSanitized || mLimit == 0 || mLimit > (1U << 21))
        {
            GTEST_SKIP() << "needs a limit that is within reach, and no sanitizer, which makes mappings of its own";
        }
    }

    //! Takes all the mappings that are left, until the result is dropped.
    [[nodiscard]] std::shared_ptr<void> takeAll() const
    {
        auto const step = 2 * static_cast<std::size_t>(getpagesize());
        auto const bytes = mLimit * step;
        auto* const filler
            = static_cast<char*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
        std::shared_ptr<void> owner{filler, [bytes](void* address) { munmap(address, bytes); }};
        std::size_t count = 0;
        while (count < mLimit && mprotect(filler + count * step, 1, PROT_READ) == 0)
        {
            ++count;
        }
        return owner;
    }

    std::size_t mLimit{};
};

TEST_F(MappingLimit, ACommitNamesItAndADecommitStillFreesMemory)
{
    EXPECT_TRUE(succeedsInAChild(
        [this]
        {
            DevicePool pool{{.pages = PageKind::kHOST}};
            SparseTensor tensor{ITensor::makeShape({8, kRow}), DataType::kUINT8, pool};
            auto const rows = [&](int first, int count) { return TensorRef::of(tensor).narrow(0, first, count); };
            commit(rows(0, 3));
            auto* const data = static_cast<char*>(std::memset(tensor.data(), 1, 3 * kRow));

            auto taken = takeAll();
            bool isRight = throwsWith<Error>([&] { commit(rows(5, 1)); }, {"vm.max_map_count"})
                && tensor.getMemory().getCommittedBytes() == 3 * kRow;
            decommit(rows(1, 1));
            isRight = isRight && !isResident(data + kRow) && pool.getStats().reservedBytes == 2 * kRow;

            taken.reset();
            commit(tensor);
            pool.validate();
            return isRight && data[0] == 1 && data[kRow] == 0 && data[2 * kRow] == 1;
        }));
}

TEST_F(MappingLimit, ScatteredCommitsAndDecommitsLeaveTheHeapSomeMappings)
{
    if (mLimit > (1U << 18))
    {
        GTEST_SKIP() << "the largest tensor has too few pages to reach this limit";
    }
    EXPECT_TRUE(succeedsInAChild(
        [this]
        {
            DevicePool pool{{.pages = PageKind::kHOST}};
            auto const count = static_cast<std::int64_t>(mLimit);
            SparseTensor tensor{ITensor::makeShape({count, kRow}), DataType::kUINT8, pool, kRow};
            auto const forEveryOtherRow = [&](void (*action)(TensorRef const&))
            {
                for (std::int64_t row = 0; row < count; row += 2)
                {
                    action(TensorRef::of(tensor).narrow(0, row, 1));
                }
            };
            auto const before = countMappings();
            bool isRight = throwsWith<Error>([&] { forEveryOtherRow(commit); }, {"vm.max_map_count"})
                && countMappings() < count - 500;
            decommit(tensor);
            isRight = isRight && pool.getStats().reservedBytes == 0 && countMappings() < before + 100;

            for (std::int64_t row = 0; row < count; ++row)
            {
                commit(TensorRef::of(tensor).narrow(0, row, 1));
            }
            forEveryOtherRow(decommit);
            return isRight && pool.getStats().reservedBytes == mLimit / 2 * kRow && countMappings() < count - 500;
        }));
}

} // namespace
} // namespace tensorhold::test
