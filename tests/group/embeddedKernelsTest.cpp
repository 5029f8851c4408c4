// The library's kernels on other GPUs. A process loads them once, so each case has its own.

#include "group/world.h"

namespace tensorhold::test
{
namespace
{

//! Rounds floats to bfloat16 and transposes them, which are the kernels that differ between architectures.
void expectKernelsToMatchTheHost()
{
    constexpr std::int64_t kSide = 513;
    std::vector<std::uint32_t> bits(kSide * kSide);
    constexpr std::array<std::uint32_t, 4> kAroundATie{0, 0x7FFF, 0x8000, 0x8001};
    for (std::uint32_t index = 0; index < bits.size(); ++index)
    {
        bits[index] = (index / 4) << 16 | kAroundATie[index % 4];
    }
    auto const shape = ITensor::makeShape({kSide, kSide});
    BufferManager const manager;
    auto const convertIn = [&](MemoryType memory)
    {
        auto const floats = manager.allocate(memory, shape, DataType::kFLOAT);
        auto const rounded = manager.allocate(memory, shape, DataType::kBF16);
        auto const transposed = manager.allocate(memory, shape, DataType::kBF16);
        manager.copy(bits.data(), *floats);
        copy(TensorRef::of(*floats), TensorRef::of(*rounded), manager.getStream(), Conversion::kALLOWED);
        copy(TensorRef::of(*rounded).permute({1, 0}), TensorRef::of(*transposed), manager.getStream());
        manager.getStream().synchronize();
        return readBytes(transposed->data(), transposed->getSizeInBytes());
    };
    EXPECT_TRUE(convertIn(MemoryType::kGPU) == convertIn(MemoryType::kCPU));
}

//! The PTX is that of sm_75, so on a GPU this runs the code which that architecture gets.
TEST(EmbeddedKernels, RunFromTheirPtxOnALaterGpu)
{
    runRanks(1,
        [](Rank const& rank)
        {
            setenv("CUDA_FORCE_PTX_JIT", "1", 1);
            setenv("TENSORHOLD_STANDIN_CAPABILITY", "130", 1);
            rank.takeGpu();
            expectKernelsToMatchTheHost();
        });
}

TEST(EmbeddedKernels, NeedNoPtxOnAnyGpuOfTheOldestDriver)
{
    SKIP_UNLESS_STAND_IN("it sets the compute capability");
    auto const expectLoad = [](char const* capability, char const* error)
    {
        SCOPED_TRACE(capability);
        runRanks(1,
            [=](Rank const& /*rank*/)
            {
                setenv("TENSORHOLD_STANDIN_CAPABILITY", capability, 1);
                setenv("TENSORHOLD_STANDIN_PTX", "0", 1);
                if (error == nullptr)
                {
                    EXPECT_NO_THROW(loadCopyKernels(0));
                }
                else
                {
                    EXPECT_THROW_WITH(loadCopyKernels(0), Error, "copy kernels", error);
                }
            });
    };
    for (auto const* const capability : {"75", "80", "86", "89", "90", "100", "103", "120", "121"})
    {
        expectLoad(capability, nullptr);
    }
    expectLoad("70", "NO_BINARY_FOR_GPU");
    expectLoad("130", "UNSUPPORTED_PTX_VERSION");
}

} // namespace
} // namespace tensorhold::test
