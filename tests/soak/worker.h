#pragma once

#include "memory/pool/fixtures.h"
#include "soak/modelPair.h"
#include "tensorhold/tensorhold.h"

#include <deque>
#include <random>

namespace tensorhold::test
{

//! Then SIGALRM ends a process that hangs.
inline constexpr unsigned kHangSeconds = 120;

//! One thread's share of the soak: random steps of every kind on the process's pool, each of which checks contents.
class Worker
{
public:
    //! By the name of a step, a refusal or a model's change, or kWokeWithContents.
    using Counts = ModelPair::Counts;

    struct Step
    {
        char const* name;
        void (Worker::*run)();
        unsigned weight;

        [[nodiscard]] bool isLeftOut() const;
    };

    static std::array<Step, 9> const kSteps;
    //! The step "sleep" alone proves nothing: it makes the cache if there is none, and an empty one has no pages.
    static constexpr char const* kWokeWithContents = "woke with contents";
    //! Eight workers want about twice this at times.
    static constexpr std::size_t kLimit = 96 * kMiB;

    //! Writes the file that the workers load.
    static void writeCheckpoint(std::string const& path);

    //! `index` names its tag, which no other live worker may have.
    Worker(int index, unsigned seed, std::string checkpoint);

    [[nodiscard]] ModelPair const& getModels() const noexcept
    {
        return mModels;
    }

    //! Counts a full pool and a refusal for another thread's capture. Throws any other Error, and std::runtime_error
    //! for a wrong byte.
    void runStep();

    //! Checks all that it holds, and frees it.
    [[nodiscard]] Counts finish();

private:
    struct Block
    {
        Span span;
        std::uint8_t byte;
    };

    [[nodiscard]] std::size_t below(std::size_t bound);
    [[nodiscard]] std::uint8_t nextByte();
    [[nodiscard]] std::size_t nextSize();
    [[nodiscard]] ITensor::SharedPtr allocateFilled(std::size_t bytes, std::uint8_t byte);
    void expect(Span span, std::uint8_t byte, char const* what);
    void dropOldestBlock();
    void checkCache();
    //! Wakes the cache, and unloads the models. False if one has to stay asleep for now.
    bool tryWake();

    void allocateOnNewStream();
    void copyAround();
    void captureAndReplay();
    void resizeCache();
    void sleepOrWake();
    void swapModels();
    void share();
    void load();
    void stream();

    std::mt19937 mRandom;
    std::string mTag;
    std::string mCheckpoint;
    DevicePool& mPool = DevicePool::forDevice(0);
    BufferManager mManager{std::make_shared<CudaStream>()};
    CudaStream const& mStream = mManager.getStream();
    std::deque<Block> mBlocks;
    std::unique_ptr<GrowableTensor> mCache;
    std::vector<std::uint8_t> mCacheRows; //!< The byte that fills each.
    bool mIsAsleep{};
    ModelPair mModels;
    Counts mCounts;
};

} // namespace tensorhold::test
