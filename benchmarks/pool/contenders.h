#pragma once

#include "allocator.h"
#include "replayer.h"

#include <array>
#include <filesystem>
#include <memory>
#include <string_view>

namespace tensorhold::bench
{

struct Contender
{
    std::string_view id;       //!< Its name on the command line.
    char const* title;         //!< Its column in the results.
    std::string_view module{}; //!< Empty for Tensorhold.
    char const* factory{};     //!< The module's MakeAllocator.

    [[nodiscard]] bool isPeer() const noexcept
    {
        return !module.empty();
    }
};

inline constexpr Contender kTensorhold{"tensorhold", "Tensorhold"};
//! Tensorhold when it is given bare stream handles, as by a caller with streams of its own. It runs only the workload
//! of hits.
inline constexpr Contender kRawHandle{"tensorhold-raw", "Tensorhold, raw stream handle"};
inline constexpr Contender kTorch{"torch", "PyTorch", "torchPeer", "makeTorch"};
inline constexpr Contender kTorchExpandable{
    "torch-expandable", "PyTorch, expandable segments", "torchPeer", "makeTorchExpandable"};
inline constexpr Contender kMallocAsync{"malloc-async", "cudaMallocAsync", "cudaPeer", "makeMallocAsync"};
inline constexpr Contender kRmmPool{"rmm-pool", "RMM pool", "rmmPeer", "makeRmmPool"};
inline constexpr Contender kRmmArena{"rmm-arena", "RMM arena", "rmmPeer", "makeRmmArena"};

inline constexpr std::array kContenders{
    &kTensorhold, &kRawHandle, &kTorch, &kTorchExpandable, &kMallocAsync, &kRmmPool, &kRmmArena};

//! Whether the contender shows its footprint after many passes. The others would take longer than all the rest.
[[nodiscard]] inline bool runsManyPasses(Contender const& contender) noexcept
{
    return &contender == &kTensorhold || &contender == &kTorchExpandable;
}

//! Modules lie beside the program.
[[nodiscard]] std::filesystem::path modulePath(std::string_view module);

//! Loads `module` for the life of the process. Throws Error with the loader's reason.
[[nodiscard]] void* loadSymbol(std::string_view module, char const* symbol);

//! One contender's allocator on streams of its own.
class Subject
{
public:
    Subject(Contender const& contender, std::size_t streamCount, PageKind pages);

    [[nodiscard]] Contender const& contender() const noexcept
    {
        return mContender;
    }

    [[nodiscard]] Allocator& allocator() const noexcept
    {
        return *mAllocator;
    }

    [[nodiscard]] cli::StreamSet const& streams() const noexcept
    {
        return mStreams;
    }

    //! Null for a peer.
    [[nodiscard]] DevicePool const* pool() const noexcept
    {
        return mPool.get();
    }

private:
    Contender const& mContender;
    cli::StreamSet mStreams;
    std::unique_ptr<DevicePool> mPool;
    std::unique_ptr<Allocator> mAllocator;
};

} // namespace tensorhold::bench
