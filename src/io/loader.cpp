#include "io/loader.h"

#include "copy/gpu/gpuCopy.h"
#include "copy/host/hostCopy.h"
#include "copy/staging/stagedCopy.h"
#include "copy/staging/stagingRing.h"
#include "core/heap.h"
#include "core/profilerRange.h"
#include "core/progress.h"
#include "core/workers.h"
#include "io/messages.h"
#include "memory/residency/awakeScope.h"
#include "tensorhold/core/threads.h"
#include "tensorhold/tensor/sparseTensor.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>

namespace tensorhold::io
{
namespace
{

//! A piece is smaller than a staging slot, to leave room for aligning the buffer and both ends of a direct read.
constexpr std::size_t kPieceBytes = StagingSlot::kBytes - 4 * ReadPlan::kSector;
constexpr std::size_t kMostUploaders = 14;
//! The threads share this many streams, and so their staging slots, which keeps the pinned memory small. With two
//! streams, the kernels of one overlap the transfers of the other.
constexpr std::size_t kStreams = 2;
//! Each thread needs a slot to read into, while further slots are being copied to the GPU.
constexpr std::size_t kSlotsPerStream = kMostUploaders / kStreams + 2;

std::byte* alignToSector(void* address) noexcept
{
    return static_cast<std::byte*>(address) + -toDevicePointer(address) % ReadPlan::kSector;
}

//! A load's streams, which are made as they are needed. Thread-safe.
class UploadStreams
{
public:
    //! The streams wait for `start`, if there is one. Copies to managed memory run on `device`.
    UploadStreams(std::shared_ptr<Fence> start, int device)
        : mStart{std::move(start)}
        , mDevice{device}
    {
    }

    UploadStreams(UploadStreams const&) = delete;
    UploadStreams& operator=(UploadStreams const&) = delete;

    ~UploadStreams()
    {
        for (auto const& entry : mStreams)
        {
            detail::logFailure([&] { StreamScope{entry.second}.synchronize(); });
        }
    }

    CudaStream const& get(Place to, std::size_t thread)
    {
        std::pair const key{to.device >= 0 ? to.device : mDevice, thread % kStreams};
        std::scoped_lock const lock{mMutex};
        if (auto const found = mStreams.find(key); found != mStreams.end())
        {
            return found->second;
        }
        DeviceGuard const guard{key.first};
        CudaStream stream;
        mStart->holdBack(stream.get());
        return mStreams.emplace(key, std::move(stream)).first->second;
    }

    //! Waits for the streams and destroys them. Call it once no thread uses them.
    void finish()
    {
        for (; !mStreams.empty(); mStreams.erase(mStreams.begin()))
        {
            StreamScope{mStreams.begin()->second}.synchronize();
        }
    }

private:
    std::shared_ptr<Fence> mStart;
    int mDevice;
    std::mutex mMutex;
    std::map<std::pair<int, std::size_t>, CudaStream> mStreams;
};

//! One thread's file and buffer.
class Reader
{
public:
    Reader(bool isDirect, UploadStreams& streams, std::size_t thread)
        : mIsDirect{isDirect}
        , mStreams{streams}
        , mThread{thread}
    {
    }

    void run(ReadPlan const& plan, std::size_t piece)
    {
        auto const& file = plan.getFile();
        if (std::exchange(mFile, &file) != &file)
        {
            mDescriptor = file.reopen(mIsDirect);
        }
        auto const read = [&](void* buffer)
        { return namingFile(file.getPath(), [&] { return plan.read(piece, alignToSector(buffer), mDescriptor); }); };
        auto const to = plan.getPlace();
        if (plan.needsNoBuffer())
        {
            namingFile(file.getPath(), [&] { plan.readInPlace(piece, mDescriptor); });
        }
        else if (to.isOnHost())
        {
            mBuffer = mBuffer ? std::move(mBuffer) : allocateHeapScratch("loading", StagingSlot::kBytes);
            copyPieceOnHost(read(mBuffer.get()), Cache::kUSE);
        }
        else
        {
            StreamScope const scope{mStreams.get(to, mThread)};
            StagingSlot slot{scope.get(), scope.getDevice(), kSlotsPerStream, true};
            slot.wait();
            auto const rest = read(slot.data());
            scope.queueUsing([&] { slot.announceUse(); },
                [&]
                {
                    if (slot.isPinned())
                    {
                        queueCopy(rest, {MemoryType::kPINNED}, to, scope);
                    }
                    else
                    {
                        upload(rest, {MemoryType::kCPU}, to, scope);
                    }
                });
        }
    }

private:
    bool mIsDirect;
    UploadStreams& mStreams;
    std::size_t mThread;
    InputFile const* mFile{};
    Descriptor mDescriptor;
    std::unique_ptr<std::byte[]> mBuffer; // NOLINT(modernize-avoid-c-arrays)
};

bool canReadDirectly(std::span<Read const> reads)
{
    std::set<InputFile const*> files;
    for (auto const& read : reads)
    {
        if (files.insert(read.file).second && !read.file->reopen(true))
        {
            logMessage(LogLevel::kWARNING,
                formatText("{:?} cannot be read directly, so the page cache is used", read.file->getPath()));
            return false;
        }
    }
    return true;
}

ReadPlan planRead(Read const& read, bool isDirect)
{
    auto const operation = "loading " + quote(*read.name);
    auto const plan = planCopy(read.source, read.destination, operation.c_str());
    checkCommitted(operation.c_str(), read.destination);
    auto const memory = read.destination.memory;
    auto const to = isPlainHostMemory(memory) ? Place{MemoryType::kCPU}
                                              : findPlace(plan.getDestinationSpan(), memory, operation.c_str());
    return {*read.file, plan, to, read.swapBytes, kPieceBytes, isDirect};
}

} // namespace

void runReads(std::span<Read const> reads, StreamRef stream, LoadOptions const& options)
{
    ProfilerRange const range{"load"};
    std::vector<void const*> addresses;
    std::ranges::transform(
        reads, std::back_inserter(addresses), [](Read const& read) { return read.destination.data; });
    AwakeScope const awake{"loading", addresses};
    bool const isDirect = options.directIo && canReadDirectly(reads);
    std::vector<ReadPlan> plans;
    std::vector<std::size_t> ends; // The number of pieces up to each plan's last.
    std::size_t bytes = 0;
    bool hasPinned = false;
    bool hasUploads = false;
    for (auto const& read : reads)
    {
        if (read.source.getSize() != 0)
        {
            auto const& plan = plans.emplace_back(planRead(read, isDirect));
            ends.push_back((ends.empty() ? 0 : ends.back()) + plan.size());
            bytes += detail::toBytes(read.source.getSize(), read.source.type);
            hasPinned = hasPinned || plan.getPlace().is(MemoryType::kPINNED);
            hasUploads = hasUploads || !plan.getPlace().isOnHost();
        }
    }

    std::shared_ptr<Fence> start;
    int device = -1;
    if (hasPinned || hasUploads)
    {
        device = StreamScope{stream}.getDevice();
        if (start = Fence::afterStream(stream.get(), device); !start)
        {
            fail("a load cannot be captured in a graph");
        }
        if (hasPinned)
        {
            start->synchronize();
        }
    }

    Progress progress{options, bytes};
    progress.add(0);
    auto const pieces = ends.empty() ? 0 : ends.back();
    UploadStreams streams{start, device};
    std::atomic<std::size_t> threads{0};
    std::atomic<std::size_t> next{0};
    runOnThreads(
        std::clamp<std::size_t>(pieces, 1, std::min(getThreadLimit(), hasUploads ? kMostUploaders : pieces + 1)),
        [&]
        {
            try
            {
                Reader reader{isDirect, streams, threads++};
                for (auto piece = next++; piece < pieces; piece = next++)
                {
                    auto const index = static_cast<std::size_t>(std::ranges::upper_bound(ends, piece) - ends.begin());
                    auto const& plan = plans[index];
                    piece -= ends[index] - plan.size();
                    reader.run(plan, piece);
                    progress.add(plan.getBytes(piece));
                }
            }
            catch (...)
            {
                next = pieces;
                throw;
            }
        });
    streams.finish();
    progress.finish();
}

} // namespace tensorhold::io
