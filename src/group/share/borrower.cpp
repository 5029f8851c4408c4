#include "group/share/borrower.h"

#include "device/driver.h"
#include "tensorhold/core/log.h"

namespace tensorhold::detail::sharing
{
namespace
{

constexpr std::chrono::seconds kRecallPatience{1};

} // namespace

void RemoteBorrower::recall(std::uint64_t serial) noexcept
{
    // A forked child must not speak on its parent's channel, and an exit closes the channel anyway.
    cleanUp(
        [&]
        {
            std::scoped_lock const lock{mMutex};
            if (!mHasHungUp && !isAnsweredInTime(serial))
            {
                mHasHungUp = true;
                mChannel.stopSending();
                logMessage(LogLevel::kWARNING,
                    "a process that has opened shared tensors does not answer, so the GPU memory that they lay in is "
                    "freed only when it runs again or ends");
            }
        });
}

bool RemoteBorrower::isAnsweredInTime(std::uint64_t serial)
{
    if (auto const sent = mChannel.send(pack(serial)); sent != Channel::Sent::kDONE)
    {
        return sent == Channel::Sent::kCLOSED;
    }
    auto const deadline = Clock::now() + kRecallPatience;
    while (!mChannel.receive() && !mChannel.isClosed())
    {
        if (auto poll = mChannel.getPoll(); !waitFor({&poll, 1}, deadline))
        {
            return false;
        }
    }
    return true;
}

} // namespace tensorhold::detail::sharing
