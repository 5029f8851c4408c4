#pragma once

#include "copy/kernels/kernelNames.h"

namespace tensorhold::standin
{

//! Runs one phase of a block's work, on one thread after another.
struct InTurn
{
    template <typename Phase>
    void operator()(Phase const& phase) const
    {
        for (std::uint32_t thread = 0; thread < kernels::kThreads; ++thread)
        {
            phase(thread);
        }
    }
};

void runBackupBlock(kernels::PackArguments const& arguments, std::uint32_t block);
void runBackupBlock(kernels::UnpackArguments const& arguments, std::uint32_t block);
void runBackupBlock(kernels::FingerprintArguments const& arguments, std::uint32_t block);

} // namespace tensorhold::standin
