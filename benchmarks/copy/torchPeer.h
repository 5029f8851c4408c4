#pragma once

#include "timing.h"

#include <sys/types.h>

#include <string>

namespace tensorhold::bench
{

//! Runs torch_peer.py, which takes one sample for each request, so that its repeats interleave with ours. Forked
//! children may use it, one at a time.
class TorchPeer
{
public:
    //! Does not wait for the script to import PyTorch.
    TorchPeer();
    TorchPeer(TorchPeer const&) = delete;
    TorchPeer& operator=(TorchPeer const&) = delete;
    ~TorchPeer();

    //! Waits for the import. Returns PyTorch's version, or nothing where the script does not run.
    [[nodiscard]] std::string waitForVersion() const;

    //! `request` is a workload of the script and its arguments. Empty where the script does not run.
    [[nodiscard]] Sampler sampler(std::string const& request) const;

private:
    //! Throws if the script reports an error, has ended, or is silent for too long.
    [[nodiscard]] std::string ask(std::string const& request, int timeoutSeconds) const;

    pid_t mChild{};
    int mSocket = -1;
};

} // namespace tensorhold::bench
