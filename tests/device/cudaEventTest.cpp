#include "tensorhold/device/cudaEvent.h"

#include "support/blockedStream.h"
#include "support/expect.h"
#include "support/standIn.h"
#include "tensorhold/core/error.h"

#include <thread>

namespace tensorhold::test
{
namespace
{

static_assert(std::is_same_v<CudaEvent::pointer, cudaEvent_t>);
static_assert(!std::is_copy_constructible_v<CudaEvent> && !std::is_copy_assignable_v<CudaEvent>);
static_assert(std::is_nothrow_move_constructible_v<CudaEvent> && std::is_nothrow_move_assignable_v<CudaEvent>);
static_assert(!std::is_convertible_v<unsigned int, CudaEvent> && !std::is_convertible_v<cudaEvent_t, CudaEvent>);

CUresult measureWith(CudaEvent const& event)
{
    CudaStream const stream;
    stream.record(event);
    event.synchronize();
    float milliseconds = 0;
    return cuEventElapsedTime(&milliseconds, event.get(), event.get());
}

TEST(CudaEvent, KeepsNoTimeUnlessAsked)
{
    EXPECT_EQ(measureWith(CudaEvent{}), CUDA_ERROR_INVALID_HANDLE);
    EXPECT_EQ(measureWith(CudaEvent{static_cast<unsigned int>(cudaEventDefault)}), CUDA_SUCCESS);
}

TEST(CudaEvent, RefusesANullHandleAndUnknownFlags)
{
    EXPECT_THROW_WITH(CudaEvent(cudaEvent_t{}), Error, "CudaEvent", "null");
    EXPECT_THROW_WITH(CudaEvent(cudaEvent_t{}, false), Error, "CudaEvent", "null");
    EXPECT_THROW_WITH(CudaEvent(0xFFFFU), Error, "CudaEvent", "CUDA_ERROR_INVALID_VALUE");
}

TEST(CudaEvent, SynchronizeWaitsForTheWorkBeforeIt)
{
    CudaEvent const event;
    BlockedStream busy;
    busy.stream().record(event);
    busy.releaseAfter();
    event.synchronize();
    EXPECT_TRUE(busy.isReleased());
}

TEST(CudaEvent, AMoveHandsOverTheHandle)
{
    CudaEvent source;
    auto* const handle = source.get();
    CudaEvent const target{std::move(source)};
    EXPECT_EQ(target.get(), handle);
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT_THROW_WITH(source.synchronize(), Error, "CudaEvent::synchronize", "null");
}

TEST(CudaEvent, DestroysExactlyWhatItOwns)
{
    SKIP_UNLESS_STAND_IN("it counts events");
    auto const before = liveObjects();
    CUevent raw{};
    require(cuEventCreate(&raw, CU_EVENT_DEFAULT));
    {
        CudaEvent event;
        event = CudaEvent{raw, false};
        EXPECT_EQ(event.get(), raw);
    }
    EXPECT_EQ(liveObjects().events, before.events + 1);
    {
        CudaEvent const adopted{raw};
    }
    EXPECT_EQ(liveObjects(), before);
}

TEST(CudaEvent, WorksOnThreadsWithoutAContext)
{
    std::unique_ptr<CudaEvent> event;
    std::jthread{[&] { event = std::make_unique<CudaEvent>(); }}.join();
    CudaStream const stream;
    stream.record(*event);
    std::jthread{[&]
        {
            EXPECT_NO_THROW(event->synchronize());
            event.reset();
        }}
        .join();
}

} // namespace
} // namespace tensorhold::test
