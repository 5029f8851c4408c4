#include "group/share/connection.h"

#include "core/forkSafeMutex.h"
#include "tensorhold/core/log.h"

#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

[[gnu::noinline]] void checkReply(Message const& message)
{
    if (auto const reply = unpack<LeaseReply>(message.bytes); !reply.error.get().empty())
    {
        fail("{}", reply.error.get());
    }
}

//! Returns when the exporter has hung up. The exporter may hold its pool's lock meanwhile, and may be this process, so
//! this must need no pool.
void answerRecalls(Channel& recalls, PageMirror& mirror)
{
    for (auto poll = recalls.getPoll(); !recalls.isClosed() && waitFor({&poll, 1});)
    {
        while (auto const recall = recalls.receive())
        {
            mirror.giveBack(unpack<std::uint64_t>(recall->bytes));
            static_cast<void>(recalls.send(recall->bytes));
        }
    }
}

} // namespace

Connection::Connection(Endpoint const& exporter)
    : mChannel{Channel::dial(exporter)}
{
}

std::shared_ptr<Connection> Connection::to(Endpoint const& exporter)
{
    static auto& known = *new std::map<std::string, std::weak_ptr<Connection>>;
    std::scoped_lock const lock{forkSafeMutex<Connection>()};
    std::erase_if(known, [](auto const& entry) { return entry.second.expired(); });
    auto& slot = known[pack(exporter)];
    auto connection = slot.lock();
    if (!connection || connection->mFork.isInherited())
    {
        slot = connection = std::make_shared<Connection>(exporter);
    }
    return connection;
}

std::shared_ptr<std::uint64_t const> Connection::makeLease()
{
    return {new std::uint64_t{++mLeases},
        [self = shared_from_this()](std::uint64_t const* lease) mutable
        {
            logFailure([&] { self->tell({LeaseRequest::Kind::kRELEASE, *lease}); });
            self.reset();
            delete lease;
        }};
}

Message Connection::ask(
    LeaseRequest const& request, std::chrono::milliseconds timeout, std::span<Descriptor const> sent)
{
    std::scoped_lock const lock{mAsking};
    ++mRoundTrips;
    auto const deadline = Clock::now() + timeout;
    for (bool isSent = false;;)
    {
        // Skip late replies to earlier requests that timed out.
        while (auto message = mChannel.receive())
        {
            if (unpack<std::uint64_t>(message->bytes) == request.lease)
            {
                checkReply(*message);
                return std::move(*message);
            }
        }
        if (mChannel.isClosed())
        {
            fail("the exporting process has ended, or does not know the ticket");
        }
        bool const isDue = !isSent && mChannel.isTrusted();
        isSent = isSent || (isDue && mChannel.send(pack(request), sent) != Channel::Sent::kNO_ROOM);
        if (auto poll = mChannel.getPoll(isDue && !isSent ? POLLIN | POLLOUT : POLLIN);
            !waitAlertlyFor({&poll, 1}, deadline))
        {
            fail("the exporting process did not answer within {} ms", timeout.count());
        }
    }
}

void Connection::tell(LeaseRequest const& notice)
{
    if (mFork.isInherited())
    {
        return;
    }
    std::scoped_lock const lock{mTelling};
    mUnsent.push_back(notice);
    if (mUnsent.size() == 1 && !flush())
    {
        std::thread{[self = shared_from_this()] { logFailure([&] { self->flushPatiently(); }); }}.detach();
    }
}

bool Connection::flush()
{
    while (!mUnsent.empty() && mChannel.send(pack(mUnsent.front())) != Channel::Sent::kNO_ROOM)
    {
        mUnsent.pop_front();
    }
    return mUnsent.empty();
}

void Connection::flushPatiently()
{
    for (auto poll = mChannel.getPoll(POLLOUT); waitFor({&poll, 1});)
    {
        if (std::scoped_lock const lock{mTelling}; flush())
        {
            return;
        }
    }
}

std::shared_ptr<PageMirror> Connection::getMirror(std::uint64_t lease, std::chrono::milliseconds timeout)
{
    std::scoped_lock const lock{mMirroring};
    if (!mMirror || mMirror->isClosed())
    {
        auto [ours, theirs] = makeSocketPair();
        ask({LeaseRequest::Kind::kBORROW, lease}, timeout, {&theirs, 1});
        auto mirror = std::make_shared<PageMirror>();
        // The thread keeps the connection, whose end would make the exporter hang up.
        std::thread{[self = shared_from_this(), mirror, recalls = Channel{std::move(ours)}]() mutable
            {
                logFailure([&] { answerRecalls(recalls, *mirror); });
                mirror->close();
            }}
            .detach();
        mMirror = std::move(mirror);
    }
    return mMirror;
}

} // namespace tensorhold::detail::sharing
