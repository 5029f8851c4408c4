#pragma once

#include "core/range.h"
#include "device/pageSource.h"
#include "lifetime/useSet.h"
#include "memory/runtime/frameworkNote.h"
#include "memory/runtime/sizeClass.h"
#include "tensorhold/memory/devicePool.h"
#include "tensorhold/memory/tags.h"

#include <array>
#include <span>
#include <vector>

// What the layers after memory/ may ask of a pool, beyond DevicePool's own methods. Thread-safe.

namespace tensorhold::detail::pool
{

using ByClass = std::array<std::size_t, 2>;

struct Census
{
    ByClass pages{};
    ByClass reservedBytes{};
    ByClass heldBlocks{};
    ByClass heldBytes{};
};

//! Live memory, held memory, or the free memory between them.
struct Extent
{
    Range addresses;
    SizeClass sizeClass{};
    std::size_t liveBytes{};
    bool isHeld{};
    FrameworkNote note{};
};

//! Of all of a framework's allocations, of the small ones and of the large ones.
struct FrameworkCounts
{
    struct Count
    {
        std::int64_t added{};
        std::int64_t removed{};
        std::int64_t peak{};
    };

    std::array<Count, 3> allocations;
    std::array<Count, 3> bytes;
    std::array<Count, 3> requestedBytes;
};

class LentPage;

struct MappedPage
{
    Range addresses;
    PageHandle handle{};
    Range region;
    std::shared_ptr<LentPage> lent;
};

//! As DevicePool::owning, among the GPU pools that callers have built too. Valid while `address` is in use.
[[nodiscard]] DevicePool* ownerOf(void const* address);

//! True once DevicePool::forDevice has made the device's pool.
[[nodiscard]] bool hasProcessPool(int device) noexcept;

//! What a Shortage calls the pool.
[[nodiscard]] void const* identify(DevicePool& pool) noexcept;

//! False on a device without virtual memory.
[[nodiscard]] bool canMap(DevicePool& pool) noexcept;

//! An arena for the pieces of a framework's private pool. If `tag` is not 0, it sleeps with that tag.
[[nodiscard]] ArenaId createArenaForPieces(DevicePool& pool, TagId tag);

//! For a framework's blocks, which any stream may use: see UsedBy::kANY_STREAM. Unlike DevicePool::allocate, these do
//! not ask Pressure for room. `bytes` is not 0.
[[nodiscard]] Address allocateForFramework(
    DevicePool& pool, std::size_t bytes, StreamRef stream, ArenaId arena, FrameworkNote note = {});
[[nodiscard]] Address allocateForFramework(DevicePool& pool, std::size_t bytes, Timeline const& timeline, ArenaId arena,
    std::size_t alignment = kBlockAlignment);
void freeForFramework(DevicePool& pool, Address block, StreamRef stream);
void freeForFramework(DevicePool& pool, Address block, Timeline const& timeline);

//! The same, if that needs only the stream's own lock. Otherwise they change nothing, and return 0 or false. A block is
//! freed on the stream that its note names: number 1 is the first of `streams`.
[[nodiscard]] Address allocateIfHit(
    DevicePool& pool, std::size_t bytes, StreamRef const& stream, ArenaId arena, FrameworkNote note);
[[nodiscard]] Address allocateIfHit(DevicePool& pool, std::size_t bytes, Timeline const& timeline);
[[nodiscard]] bool freeIfHit(DevicePool& pool, Address block, std::span<StreamRef const> streams);

struct NotedBlock
{
    std::size_t bytes{}; //!< 0 for no block.
    FrameworkNote note{};
};

//! The live block with a note that begins at `address`. This takes no lock, and may miss a block at the edge of a
//! region.
[[nodiscard]] NotedBlock findNotedQuickly(DevicePool& pool, Address address) noexcept;

//! The live block with a note that contains `address`, and where it begins.
[[nodiscard]] std::pair<Address, NotedBlock> findNoted(DevicePool& pool, Address address);

//! The pool counts a framework's blocks that have a note. This counts any other allocation of it with those.
void countForFramework(DevicePool& pool, std::size_t bytes, std::size_t requested, bool isFreed);

[[nodiscard]] FrameworkCounts getFrameworkCounts(DevicePool& pool);
void resetFrameworkPeaks(DevicePool& pool);

//! Places the fences behind what was freed so far, also by a framework. For the moments at which a program cannot have
//! a capture in progress: as it synchronises the device, or is about to begin one.
void fenceFreedMemory(DevicePool& pool);

//! Places those fences too, and takes from every stream the free memory that earlier fences have shown to be idle.
void collectIdleMemory(DevicePool& pool);

//! False, and nothing is done, unless `address` is in live memory of the pool.
bool addUse(DevicePool& pool, Address address, Use const& use);

//! The same for the work queued on `stream` so far or, with `untilFreed`, by the time that the memory is freed.
bool addUse(DevicePool& pool, Address address, StreamRef stream, bool untilFreed);

//! A quick addUse for a stream that is not capturing. False unless the stream has used the memory before.
[[nodiscard]] bool extendUse(DevicePool& pool, Address address, StreamState const& stream);

//! While a live block is subdivided, another allocator places its own blocks in it. Their uses and holds go to the log
//! of useLog.h, from which that allocator takes them.
void setSubdivided(DevicePool& pool, Address block, bool isSubdivided);

[[nodiscard]] Census takeCensus(DevicePool& pool);

//! All memory that has a page, in address order.
[[nodiscard]] std::vector<Extent> listExtents(DevicePool& pool);

//! The pages under `range`, in address order, for sharing. Throws Error unless it is live memory of one owner.
[[nodiscard]] std::vector<MappedPage> listPages(DevicePool& pool, Range range);

} // namespace tensorhold::detail::pool
