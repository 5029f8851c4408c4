#pragma once

#include "history.h"
#include "processState.h"
#include "tensorhold/detail/interop/framework/gpuAllocator.h"

namespace tensorhold::shim
{

//! PyTorch's header has the contracts. allocate.cpp has allocations and devices, pools.cpp private pools, and
//! report.cpp statistics and history.
class Allocator final : public caching::CUDAAllocator
{
public:
    using Device = c10::DeviceIndex;
    using PoolId = c10::MempoolId_t;

    [[nodiscard]] static Allocator& instance();

    // allocate.cpp
    void init(int devices) override;
    bool initialized() override;
    std::string name() override;
    c10::DataPtr allocate(std::size_t bytes) override;
    void* raw_alloc(std::size_t bytes) override;
    void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override;
    void raw_delete(void* address) override;
    [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override;
    using CUDAAllocator::recordStream;
    void recordStream(c10::DataPtr const& data, c10::cuda::CUDAStream stream) override;
    void* getBaseAllocation(void* address, std::size_t* size) override;
    void emptyCache(PoolId pool) override;
    double getMemoryFraction(Device device) override;
    void setMemoryFraction(double fraction, Device device) override;
    void cacheInfo(Device device, std::size_t* largest) override;
    void enable(bool isEnabled) override;
    [[nodiscard]] bool isEnabled() const override;
    void copy_data(void* to, void const* from, std::size_t bytes) const override;
    void enablePeerAccess(Device device, Device accessed) override;
    cudaError_t memcpyAsync(void* to, int toDevice, void const* from, int fromDevice, std::size_t bytes,
        cudaStream_t stream, bool hasPeerAccess) override;
    caching::ShareableHandle shareIpcHandle(void* address) override;
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override;
    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override;

    // pools.cpp
    void createOrIncrefPool(Device device, PoolId pool, std::shared_ptr<CUDAAllocator> source) override;
    void releasePool(Device device, PoolId pool) override;
    int getPoolUseCount(Device device, PoolId pool) override;
    void setUseOnOOM(Device device, PoolId pool, bool isLending) override;
    void setNoSplit(Device device, PoolId pool) override;
    void beginAllocateToPool(Device device, PoolId pool, std::function<bool(cudaStream_t)> filter) override;
    void endAllocateToPool(Device device, PoolId pool) override;
    bool checkPoolLiveAllocations(Device device, PoolId pool, std::unordered_set<void*> const& expected) override;
    std::shared_ptr<caching::AllocatorState> getCheckpointState(Device device, PoolId pool) override;
    caching::CheckpointDelta setCheckpointPoolState(
        Device device, std::shared_ptr<caching::AllocatorState> state) override;

    // report.cpp
    caching::DeviceStats getDeviceStats(Device device) override;
    void resetAccumulatedStats(Device device) override;
    void resetPeakStats(Device device) override;
    caching::SnapshotInfo snapshot(PoolId pool, bool withTraces) override;
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Device device) override;
    bool isHistoryEnabled() override;
    void recordHistory(bool isEnabled, caching::CreateContextFn gather, std::size_t mostEntries,
        caching::RecordContext when, bool clear, std::vector<std::string> const& skipped) override;
    void recordAnnotation(std::vector<std::pair<std::string, std::string>> const& metadata) override;
    void pushCompileContext(std::string& context) override;
    void popCompileContext() override;
    void setUserMetadata(std::string const& metadata) override;
    std::string getUserMetadata() override;
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override;

    // What later releases call. These of theirs keep PyTorch's defaults:
    // - isCaptureContext asks the driver, and so needs neither markCaptureBegin nor markCaptureEnd.
    // - allocation_stream_info gives nothing, so a lazy clone is copied at once.
    // - restoreExpandableSegment raises, since the pool chooses its own addresses.
    // NOLINTBEGIN(modernize-use-override)

    //! From 2.12. No request is ever rejected ahead of time, so there is nothing to observe.
    void attachOomRejectionObserver(
        std::function<void(std::int64_t, std::size_t, std::size_t, std::size_t)> /*observer*/) // NOLINT(performance-*)
    {
    }

    //! From 2.12.
    History::Context getContextForPointer(void const* address);
    //! From 2.13.
    c10::DataPtr allocateWithAddress(std::size_t bytes, void* address);
    //! From 2.14.
    void annotateMemory(void const* address, std::string const& text);

    //! From 2.14.
    bool supportsUserMetadata()
    {
        return true;
    }

    // NOLINTEND(modernize-use-override)

private:
    Allocator() = default;

    [[nodiscard]] static DevicePool& poolOf(int device);
    [[nodiscard]] int checked(Device device) const;
    [[nodiscard]] int getCurrentDevice() const;
    //! Whether the history, the profiler or the stream sanitizer has to hear of each allocation and free.
    [[nodiscard]] bool isObserved() const;
    [[nodiscard]] void* allocateOn(std::size_t bytes, framework::Stream stream, ProcessStateTest isProcessState);
    [[nodiscard, gnu::noinline]] void* allocateAndReport(
        std::size_t bytes, framework::Stream stream, ProcessStateTest isProcessState);
    [[gnu::noinline]] void freeAndReport(void* address);
    [[nodiscard]] framework::Allocation freeAndRecord(void* address);
    [[noreturn]] void failOutOfMemory(
        std::size_t bytes, framework::Stream stream, History::Context context, char const* cause);
    //! Tells the profiler and the stream sanitizer of an allocation or a free.
    void announce(framework::Allocation const& allocation, bool isFreed);

    framework::GpuAllocator mGpu{&currentStream, &poolOf};
    History mHistory;
    std::atomic<int> mDevices{-1};
    std::mutex mMutex; //!< Guards the two below.
    std::map<int, double> mFractions;
    std::vector<caching::OutOfMemoryObserver> mObservers;
};

} // namespace tensorhold::shim
