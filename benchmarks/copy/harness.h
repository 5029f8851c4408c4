#pragma once

#include "support/results.h"
#include "torchPeer.h"
#include "workspace.h"

namespace tensorhold::bench
{

//! One piece of work, as each contender does it.
struct Contest
{
    std::string table{};
    std::string name{}; //!< Its row in that table.
    std::size_t bytes{};
    Sampler ours{};
    //! Runs `ours`, which also warms it up, and throws if the result is wrong.
    std::function<void()> check{};
    std::string peerName{};
    Sampler peer{}; //!< Empty if skipped.
    //! Copies that show what the hardware can do. The quickest of them is the reference.
    std::vector<Sampler> references{};
    std::size_t referenceBytes = Workspace::kBytes;
    int rounds = 5;
};

//! How far the run has come. It lies in memory that forked children share, so that it outlives one that crashes.
struct Progress
{
    std::size_t finishedWorkloads{};
    bool hasFailed{};

    //! Prints the reason, and makes the run fail.
    void fail(std::string_view name, std::string_view reason);
};

//! What the workloads of one process share.
class Harness
{
public:
    Harness(Progress& sharedProgress, TorchPeer const* torchPeer)
        : progress{sharedProgress}
        , torch{torchPeer}
    {
    }

    //! Returns the workspace, which the first call makes.
    [[nodiscard]] Workspace& getWorkspace();

    //! Reports each contender's rate in GB/s.
    void run(Contest const& contest);

    //! Makes the run fail if `work` throws. Throws only if the GPU is now unusable.
    void attempt(std::string_view name, std::function<void()> const& work);

    Progress& progress;
    TorchPeer const* torch; //!< Null unless a chosen workload needs it.

private:
    void measure(Contest const& contest);
    [[nodiscard]] bool warmUpPeer(Contest const& contest);

    std::optional<Workspace> mWorkspace;
};

// The workloads. Each reports its own figures.

void measureLink(Harness& harness);
void measureBlocks(Harness& harness);
void measureStager(Harness& harness);
void measureColumns(Harness& harness);
void measureOnGpu(Harness& harness);
void measureOnHost(Harness& harness);
void measurePageable(Harness& harness);
void measurePinning(Harness& harness);
void measureSizes(Harness& harness);

} // namespace tensorhold::bench
