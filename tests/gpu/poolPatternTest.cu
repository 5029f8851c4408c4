// Kernels write a pattern to every block and check it before the free, while the streams lag and pages move.

#include "tensorhold/core/byteSize.h"
#include "tensorhold/core/error.h"
#include "tensorhold/memory/devicePool.h"

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace tensorhold::test
{
namespace
{

using Word = unsigned long long;

constexpr unsigned kSmallPerStep = 8;

struct Block
{
    Word* words;
    Word count;
    Word serial;
};

//! One launch serves several blocks, each with a row of the grid, or launches would take all of the test's time.
struct Batch
{
    Block blocks[kSmallPerStep + 1];
    unsigned size;
};

struct Tally
{
    Word checkedBlocks;
    Word wrongWords;
    Word wrongSerial; //!< Of one block with a wrong word.
};

//! No two words of a run are alike.
__device__ Word patternOf(Block const& block, Word index)
{
    return (block.serial << 32) | index;
}

__global__ void writePatterns(Batch batch)
{
    auto const block = batch.blocks[blockIdx.y];
    for (Word index = blockIdx.x * blockDim.x + threadIdx.x; index < block.count; index += gridDim.x * blockDim.x)
    {
        block.words[index] = patternOf(block, index);
    }
}

__global__ void checkPatterns(Batch batch, Tally* tally)
{
    auto const block = batch.blocks[blockIdx.y];
    Word wrong = 0;
    for (Word index = blockIdx.x * blockDim.x + threadIdx.x; index < block.count; index += gridDim.x * blockDim.x)
    {
        wrong += block.words[index] != patternOf(block, index) ? 1 : 0;
    }
    if (wrong != 0)
    {
        atomicAdd(&tally->wrongWords, wrong);
        atomicExch(&tally->wrongSerial, block.serial);
    }
    if (blockIdx.x == 0 && threadIdx.x == 0)
    {
        atomicAdd(&tally->checkedBlocks, Word{1});
    }
}

//! Takes about a millisecond, and at most two.
__global__ void lag()
{
    for (int nap = 0; nap < 100; ++nap)
    {
        __nanosleep(10'000);
    }
}

void require(cudaError_t result)
{
    if (result != cudaSuccess)
    {
        throw std::runtime_error{cudaGetErrorString(result)};
    }
}

class PoolPattern : public testing::Test
{
protected:
    static constexpr std::size_t kStreams = 4;
    static constexpr std::size_t kLargestBlock = 24 * kMiB;
    //! A little above the mean of the live bytes, so that pages have to move whatever the growth policy is.
    static constexpr std::size_t kLimit = 288 * kMiB;
    static constexpr dim3 kThreads{256};

    void SetUp() override
    {
        require(cudaMalloc(&mTally, sizeof(Tally)));
        require(cudaMemset(mTally, 0, sizeof(Tally)));
        require(cudaDeviceSynchronize());
    }

    void TearDown() override
    {
        EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
        EXPECT_EQ(cudaFree(mTally), cudaSuccess);
    }

    //! The last is a raw handle, which the pool tracks in another way.
    [[nodiscard]] StreamRef streamOf(std::size_t index) const
    {
        return index + 1 < kStreams ? StreamRef{mStreams[index]} : StreamRef{mStreams[index].get()};
    }

    void write(Batch const& batch, std::size_t stream)
    {
        if (batch.size != 0)
        {
            writePatterns<<<gridOf(batch), kThreads, 0, mStreams[stream].get()>>>(batch);
            require(cudaGetLastError());
        }
    }

    void check(Batch const& batch, std::size_t stream)
    {
        if (batch.size != 0)
        {
            checkPatterns<<<gridOf(batch), kThreads, 0, mStreams[stream].get()>>>(batch, mTally);
            require(cudaGetLastError());
        }
    }

    [[nodiscard]] Tally readTally() const
    {
        Tally tally{};
        require(cudaDeviceSynchronize());
        require(cudaMemcpy(&tally, mTally, sizeof(Tally), cudaMemcpyDeviceToHost));
        return tally;
    }

    //! One step in `stepsPerLargeBlock` replaces a large block as well as some small ones.
    void expectNoCorruption(Word allocations, unsigned stepsPerLargeBlock)
    {
        // Without the limit the pool has to keep streams apart; with it, to make one wait for another. Each lowering
        // also unmaps pages while kernels run.
        constexpr Word kPhases = 8;
        for (Word phase = 1; phase <= kPhases; ++phase)
        {
            pool.setLimit(phase % 2 == 0 ? kLimit : PoolOptions::kNoLimit);
            while (mSerial < allocations * phase / kPhases)
            {
                step(stepsPerLargeBlock);
            }
            pool.validate();
        }
        for (std::size_t owner = 0; owner < kStreams; ++owner)
        {
            for (auto const slots : {std::span<Block>{mSlots[owner].small}, std::span<Block>{mSlots[owner].large}})
            {
                for (auto& slot : slots)
                {
                    retire({&slot}, owner);
                }
            }
        }

        auto const tally = readTally();
        auto const stats = pool.getStats();
        EXPECT_EQ(tally.wrongWords, 0U) << "one is in block " << tally.wrongSerial;
        EXPECT_EQ(tally.checkedBlocks, stats.allocations);
        EXPECT_GE(stats.allocations, allocations);
        EXPECT_GT(stats.pagesMoved, 0U);
        RecordProperty("pagesMoved", std::to_string(stats.pagesMoved));
        RecordProperty("streamWaits", std::to_string(stats.streamWaits));
        pool.trim();
        pool.validate();
        EXPECT_EQ(pool.getStats().reservedBytes, 0U);
    }

    DevicePool pool{{.limit = PoolOptions::kNoLimit}};

private:
    //! A stream's live blocks. An empty slot has no words.
    struct Slots
    {
        std::array<Block, 256> small{};
        std::array<Block, 8> large{};
    };

    [[nodiscard]] static dim3 gridOf(Batch const& batch)
    {
        return {32, batch.size};
    }

    [[nodiscard]] std::size_t below(std::size_t bound)
    {
        return mRandom() % bound;
    }

    //! Each power of two is as likely as the next.
    [[nodiscard]] Word wordsBetween(std::size_t leastBytes, std::size_t mostBytes)
    {
        auto const ratio = static_cast<double>(mostBytes) / static_cast<double>(leastBytes);
        auto const scale = std::pow(ratio, std::uniform_real_distribution{}(mRandom));
        return static_cast<Word>(static_cast<double>(leastBytes) * scale) / sizeof(Word);
    }

    void step(unsigned stepsPerLargeBlock)
    {
        auto const owner = below(kStreams);
        auto& [small, large] = mSlots[owner];
        std::vector<Block*> slots;
        // An odd stride visits no slot twice.
        for (auto index = below(small.size()), stride = 2 * below(small.size()) + 1; slots.size() < kSmallPerStep;
             index += stride)
        {
            slots.push_back(&small[index % small.size()]);
        }
        if (below(stepsPerLargeBlock) == 0)
        {
            slots.push_back(&large[below(large.size())]);
        }
        retire(slots, owner);

        Batch batch{};
        for (std::size_t index = 0; index < slots.size(); ++index)
        {
            auto const count
                = index < kSmallPerStep ? wordsBetween(sizeof(Word), 256 * kKiB) : wordsBetween(kMiB, kLargestBlock);
            try
            {
                auto* const words = static_cast<Word*>(pool.allocate(count * sizeof(Word), streamOf(owner)));
                batch.blocks[batch.size++] = *slots[index] = {words, count, ++mSerial};
            }
            catch (OutOfMemory const&)
            {
                // The slot stays empty, which makes room for the next.
                if (pool.getStats().liveBytes < kLimit / 4)
                {
                    throw;
                }
            }
        }
        write(batch, owner);
    }

    //! Checks and frees the blocks of `slots`, now and then through another stream.
    void retire(std::vector<Block*> const& slots, std::size_t owner)
    {
        Batch batch{};
        for (auto* const slot : slots)
        {
            if (slot->words != nullptr)
            {
                batch.blocks[batch.size++] = std::exchange(*slot, {});
            }
        }
        auto const reader = below(8) == 0 ? below(kStreams) : owner;
        if (reader != owner)
        {
            mStreams[owner].record(mEvent);
            mStreams[reader].wait(mEvent);
        }
        // The check then runs long after the free, so a block that is reused early has lost its pattern by then.
        if (below(64) == 0)
        {
            lag<<<1, 1, 0, mStreams[reader].get()>>>();
        }
        check(batch, reader);

        for (auto const& block : std::span{batch.blocks, batch.size})
        {
            auto const how = reader == owner ? 0 : below(3);
            if (how == 1)
            {
                pool.recordStream(block.words, streamOf(reader));
            }
            else if (how == 2)
            {
                EXPECT_TRUE(pool.recordUse(block.words, streamOf(reader)));
            }
            pool.free(block.words, streamOf(how == 0 ? reader : owner));
        }
    }

    std::array<CudaStream, kStreams> mStreams{CudaStream{}, CudaStream{}, CudaStream{}, CudaStream{}};
    std::array<Slots, kStreams> mSlots{};
    CudaEvent mEvent;
    std::mt19937_64 mRandom{1};
    Word mSerial{};
    Tally* mTally{};
};

TEST_F(PoolPattern, TheCheckNoticesOneWrongWord)
{
    constexpr Word kCount = 100'001;
    auto* const words = static_cast<Word*>(pool.allocate(kCount * sizeof(Word), streamOf(0)));
    Batch const batch{{{words, kCount, 7}}, 1};
    write(batch, 0);
    require(cudaMemsetAsync(words + kCount - 1, 0, sizeof(Word), streamOf(0).get()));
    check(batch, 0);
    auto const tally = readTally();
    EXPECT_EQ(tally.wrongWords, 1U);
    EXPECT_EQ(tally.wrongSerial, 7U);
}

TEST_F(PoolPattern, SurvivesAShortRun)
{
    expectNoCorruption(4'000, 2);
}

TEST_F(PoolPattern, SurvivesAMillionAllocations)
{
    expectNoCorruption(1'000'000, 32);
}

} // namespace
} // namespace tensorhold::test
