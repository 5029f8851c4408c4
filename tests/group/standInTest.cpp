// The stand-in driver refuses each breach of the rules for multicast objects and shared pages.

#include "group/world.h"

#include <unistd.h>

namespace tensorhold::test
{
namespace
{

constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr std::size_t kUnit = 4 * kMiB;

using Handle = CUmemGenericAllocationHandle;

testing::AssertionResult breaks(CUresult result, std::string_view rule)
{
    auto const violations = takeViolations();
    return result != CUDA_SUCCESS && violations.size() == 1
        ? containsAll(violations.front(), {rule})
        : testing::AssertionFailure() << result << " with " << violations.size() << " violations";
}

Handle makePage(int device, CUmemAllocationHandleType type = kDescriptor)
{
    CUmemAllocationProp const properties{
        CU_MEM_ALLOCATION_TYPE_PINNED, type, {CU_MEM_LOCATION_TYPE_DEVICE, device}, nullptr, {}};
    Handle page{};
    require(cuMemCreate(&page, 2 * kUnit, &properties, 0));
    return page;
}

TEST(StandIn, HoldsTheRulesOfMulticast)
{
    SKIP_UNLESS_STAND_IN("the real driver would block, or leaves these undefined");
    runRanks(1,
        [](Rank const& rank)
        {
            rank.takeGpu();
            Handle object{};
            auto const create
                = [&](CUmulticastObjectProp const& properties) { return cuMulticastCreate(&object, &properties); };
            EXPECT_TRUE(breaks(create({2, kUnit, kDescriptor, 1}), "flags"));
            EXPECT_TRUE(breaks(create({1, kUnit, kDescriptor, 0}), "at least 2"));
            EXPECT_TRUE(breaks(create({2, kUnit / 2, kDescriptor, 0}), "granularity"));
            require(create({2, 2 * kUnit, kDescriptor, 0}));

            auto const page = makePage(0);
            CUdeviceptr address{};
            require(cuMemAddressReserve(&address, 4 * kUnit, kUnit, 0, 0));
            require(cuMulticastAddDevice(object, 0));
            EXPECT_TRUE(breaks(cuMulticastAddDevice(object, 0), "added already"));
            EXPECT_TRUE(breaks(cuMulticastBindMem(object, 0, page, 0, kUnit, 0), "would block"));
            EXPECT_TRUE(breaks(cuMemMap(address, 2 * kUnit, 0, object, 0), "would block"));
            require(cuMulticastAddDevice(object, 1));
            EXPECT_TRUE(breaks(cuMulticastAddDevice(object, 2), "full"));

            EXPECT_TRUE(breaks(cuMulticastBindMem(object, 0, page, 0, kUnit, 1), "flags"));
            EXPECT_TRUE(breaks(cuMulticastBindMem(object, 0, page, 0, kUnit / 2, 0), "granularity"));
            EXPECT_TRUE(breaks(cuMulticastBindMem(object, kUnit, page, 0, 2 * kUnit, 0), "passes the end"));
            EXPECT_TRUE(breaks(cuMulticastBindMem(object, 0, makePage(2), 0, kUnit, 0), "not in the team"));
            EXPECT_TRUE(breaks(
                cuMulticastBindMem(object, 0, makePage(0, CU_MEM_HANDLE_TYPE_NONE), 0, kUnit, 0), "only shareable"));
            require(cuMulticastBindMem(object, 0, page, 0, kUnit, 0));
            EXPECT_TRUE(breaks(cuMulticastBindMem(object, 0, makePage(0), 0, kUnit, 0), "binding already"));

            EXPECT_TRUE(breaks(cuMemMap(address + kUnit / 2, 2 * kUnit, 0, object, 0), "aligned"));
            require(cuMemMap(address, 2 * kUnit, 0, object, 0));
            CUmemAccessDesc const access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
            require(cuMemSetAccess(address, 2 * kUnit, &access, 1));
            EXPECT_TRUE(breaks(cuMemsetD8Async(address, 0, 1, nullptr), "only multimem"));

            EXPECT_TRUE(breaks(cuMulticastUnbind(object, 0, 0, 2 * kUnit), "those of the bind"));
            require(cuMemRelease(page));
            EXPECT_TRUE(breaks(CUDA_ERROR_UNKNOWN, "while it was bound"));
        });
}

TEST(StandIn, HoldsTheRulesOfExport)
{
    SKIP_UNLESS_STAND_IN("the real driver leaves some of these undefined");
    runRanks(1,
        [](Rank const& rank)
        {
            rank.takeGpu();
            int descriptor = -1;
            EXPECT_TRUE(
                breaks(cuMemExportToShareableHandle(&descriptor, makePage(0, CU_MEM_HANDLE_TYPE_NONE), kDescriptor, 0),
                    "not requested"));
            auto const page = makePage(0);
            require(cuMemExportToShareableHandle(&descriptor, page, kDescriptor, 0));
            Handle imported{};
            EXPECT_EQ(cuMemImportFromShareableHandle(&imported, &descriptor, kDescriptor), CUDA_ERROR_INVALID_VALUE);
            require(cuMemRelease(page));
            auto* const byValue = reinterpret_cast<void*>(static_cast<std::intptr_t>(descriptor));
            EXPECT_TRUE(breaks(cuMemImportFromShareableHandle(&imported, byValue, kDescriptor), "before the import"));
        });
}

} // namespace
} // namespace tensorhold::test
