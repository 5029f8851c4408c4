#pragma once

#include "report.h"
#include "torchPeer.h"
#include "workspace.h"

namespace tensorhold::bench
{

//! One piece of work, as each contender does it.
struct Contest
{
    std::string name{};
    std::size_t bytes{};
    Sampler ours{};
    //! Runs `ours`, which also warms it up, and throws if the result is wrong.
    std::function<void()> check{};
    std::string peerName{};
    Sampler peer{}; //!< Empty if skipped.
    //! Copies that show what the hardware can do. The quickest of them is the reference.
    std::vector<Sampler> references{};
    std::size_t referenceBytes = Workspace::kBytes;
    //! The share of the reference's rate that we must reach, or of the peer's if there is no reference. 0 means no
    //! requirement.
    double required{};
    int rounds = 5;
};

//! What the workloads of one process share.
class Harness
{
public:
    Harness(Report& sharedReport, TorchPeer const* torchPeer)
        : report{sharedReport}
        , torch{torchPeer}
    {
    }

    //! Returns the workspace, which the first call makes.
    [[nodiscard]] Workspace& getWorkspace();

    //! Prints a row of the table that `printContestHead` began.
    void run(Contest const& contest);

    //! Reports what `work` throws, and returns whether it succeeded. Throws only if the GPU is now unusable.
    bool attempt(std::string_view name, std::function<void()> const& work);

    Report& report;
    TorchPeer const* torch; //!< Null unless a chosen workload needs it.

private:
    void measure(Contest const& contest);
    [[nodiscard]] bool warmUpPeer(Contest const& contest);

    std::optional<Workspace> mWorkspace;
};

void printContestHead(std::string_view caption);

// The workloads. Each prints its own table.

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
