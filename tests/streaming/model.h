#pragma once

#include "tags/contents.h"

#include <numeric>

namespace tensorhold::test
{

//! Of both drivers' GPU memory.
inline constexpr std::size_t kPage = 2 * kMiB;
//! Enough to be packed, and little enough for the stand-in's slow kernels.
inline constexpr std::size_t kGroupBytes = 260 * kKiB;

using Order = std::vector<std::size_t>;

//! Groups of byte tensors in a streamer on a pool of its own, and what they should hold.
class Model
{
public:
    //! Groups of one page each. Every third is packed; the others are noise, which is quicker.
    explicit Model(std::size_t groupCount = 10, std::size_t groupBytes = kGroupBytes);
    Model(Model const&) = delete;
    Model& operator=(Model const&) = delete;
    ~Model();

    //! Each of these comes before `start`.
    void addGroup(std::vector<Bytes> tensors, std::size_t slot = 0);
    //! The tensor is to hold `contents`, whatever its source is.
    void addGroup(TensorRef const& source, Bytes contents);

    [[nodiscard]] std::size_t findLeastBudget() const;
    //! Makes the streamer, with `sparePages` more than the least budget.
    WeightStreamer& start(std::size_t sparePages = 0);

    [[nodiscard]] Order listAll() const;
    [[nodiscard]] Order listStreamed() const;
    [[nodiscard]] Order listResident() const;

    //! Queues a copy of a held group to the host, for `isIntact` to compare. Never waits.
    void read(std::size_t group, StreamRef on);
    //! Acquires, reads and releases each group.
    void run(Order const& order, StreamRef on);
    //! Queues a write to a part of a held group, which then is expected to keep it.
    void change(std::size_t group, std::uint8_t byte, StreamRef on);
    //! Acquires, changes and releases it.
    void write(std::size_t group, std::uint8_t byte, StreamRef on);

    //! Waits for the device, and tells whether each read found the right bytes. Forgets those reads.
    [[nodiscard]] testing::AssertionResult isIntact();
    //! The same for reads that a graph repeats. They are kept, and their copies are wiped.
    [[nodiscard]] testing::AssertionResult isReplayIntact();
    //! Runs all groups, and then tells the same.
    [[nodiscard]] testing::AssertionResult hasAllContents();
    void forgetReads() noexcept;

    //! Destroys the streamer, and tells whether its GPU and pinned memory has gone.
    [[nodiscard]] testing::AssertionResult leavesNothing();

    std::mt19937 random{1};
    DevicePool pool;
    CudaStream stream;
    std::vector<WeightGroup> groups;
    StreamerOptions options{.pool = &pool};
    std::unique_ptr<WeightStreamer> streamer;

private:
    using Contents = std::shared_ptr<Bytes const>;

    struct Read
    {
        std::size_t group;
        std::uint8_t* copy;
        Contents expected;
    };

    std::vector<std::vector<Contents>> mSources;
    std::vector<std::vector<Contents>> mContents; //!< With the writes since `start`.
    std::vector<Read> mReads;
    std::size_t mReadBytes{};
    std::size_t mPinnedBefore;
};

} // namespace tensorhold::test
