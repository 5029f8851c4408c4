// Every byte of every sleep goes through these, so they are compiled apart, for speed.

#include "standin/backupKernels.h"

namespace tensorhold::standin
{
namespace
{

template <typename Arguments>
void runInPhases(Arguments const& arguments, std::uint32_t block)
{
    typename Arguments::Shared shared;
    runTogether(arguments, block, shared, InTurn{});
}

} // namespace

void runBackupBlock(kernels::PackArguments const& arguments, std::uint32_t block)
{
    runInPhases(arguments, block);
}

void runBackupBlock(kernels::UnpackArguments const& arguments, std::uint32_t block)
{
    runInPhases(arguments, block);
}

void runBackupBlock(kernels::FingerprintArguments const& arguments, std::uint32_t block)
{
    runInPhases(arguments, block);
}

} // namespace tensorhold::standin
