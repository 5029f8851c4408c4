#include "memory/runtime/allocationTable.h"

#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "memory/runtime/pressure.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/memory/allocators.h"

#include <array>

namespace tensorhold::test
{
namespace
{

TEST(AllocationTable, ReleasesOnlyWhatBeginsAtTheAddressAndOnlyOnce)
{
    AllocationTable table{"Owner"};
    std::array<char, 8> memory{};
    int releases = 0;
    table.add(memory.data(), memory.size(), [&] { ++releases; });
    table.validate();
    EXPECT_THROW_WITH(table.free(&memory[1]), Error, "Owner", "not a live block");
    table.free(memory.data());
    EXPECT_THROW_WITH(table.free(memory.data()), Error, "not a live block");
    EXPECT_EQ(releases, 1);
}

TEST(AllocationTable, PutsOffTheReleaseWhileAnyPartIsInUse)
{
    AllocationTable table{"Owner"};
    std::array<char, 8> memory{};
    int releases = 0;
    table.add(memory.data(), memory.size(), [&] { ++releases; });
    auto hold = logHold(&memory.back());
    table.free(memory.data());
    releaseOverdue();
    EXPECT_EQ(releases, 0);
    hold.reset();
    releaseOverdue();
    EXPECT_EQ(releases, 1);
}

template <typename Allocator>
void expectARetryAfterRoomIsMade(char const* driverFunction)
{
    // A registration lasts for the process, so this one answers only while the test waits for it.
    static bool hasRoom = false;
    Pressure::add(Pressure::Stage::kCACHES,
        [](Shortage const& shortage)
        { return shortage.memory == Allocator::kMemoryType && std::exchange(hasRoom, false); });
    hasRoom = true;
    InjectedFault const fault{1, driverFunction, CUDA_ERROR_OUT_OF_MEMORY};
    EXPECT_NO_THROW(Allocator{}.deallocate(Allocator{}.allocate(64), 64)) << driverFunction;
    EXPECT_FALSE(hasRoom) << driverFunction;
}

TEST(PlainAllocators, AskPressureForTheirKindOfMemoryAndTryAgain)
{
    SKIP_UNLESS_STAND_IN("injects faults");
    expectARetryAfterRoomIsMade<CudaAllocator>("cuMemAlloc");
    expectARetryAfterRoomIsMade<UVMAllocator>("cuMemAllocManaged");
    expectARetryAfterRoomIsMade<PinnedAllocator>("cuMemHostRegister");
}

} // namespace
} // namespace tensorhold::test
