// `openShared` and `declineTicket`.

#include "core/forkSafeMutex.h"
#include "core/forkWatch.h"
#include "device/driver.h"
#include "group/share/protocol.h"
#include "group/share/shareableMemory.h"
#include "lifetime/releases.h"
#include "tensorhold/group/share.h"

#include <map>
#include <mutex>
#include <thread>

namespace tensorhold
{
namespace
{

using namespace detail::sharing;

[[gnu::noinline]] void checkReply(Message const& message)
{
    if (auto const reply = unpack<PageReply>(message.bytes); !reply.error.get().empty())
    {
        fail("{}", reply.error.get());
    }
}

//! This process's connection to one exporter. It lasts for as long as we have any of that exporter's tensors.
class Connection : public std::enable_shared_from_this<Connection>
{
public:
    explicit Connection(Endpoint const& exporter)
        : mChannel{Channel::dial(exporter)}
    {
    }

    static std::shared_ptr<Connection> to(Endpoint const& exporter)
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

    //! The exporter keeps a tensor for each lease. Destroying the result tells it that this lease has ended.
    std::shared_ptr<std::uint64_t const> makeLease()
    {
        return {new std::uint64_t{++mLeases},
            [self = shared_from_this()](std::uint64_t const* lease) mutable
            {
                detail::logFailure([&] { self->tell({*lease, PageRequest::kRelease, {}}); });
                self.reset();
                delete lease;
            }};
    }

    Message ask(PageRequest const& request, std::chrono::milliseconds timeout)
    {
        std::scoped_lock const lock{mAsking};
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
            isSent = isSent || (isDue && mChannel.send(pack(request)) != Channel::Sent::kNO_ROOM);
            if (auto poll = mChannel.getPoll(isDue && !isSent ? POLLIN | POLLOUT : POLLIN);
                !waitFor({&poll, 1}, deadline))
            {
                fail("the exporting process did not answer within {} ms", timeout.count());
            }
        }
    }

    //! Never waits. If the socket is full, as when the exporter is stopped, a new thread sends the notice later.
    void tell(PageRequest const& notice)
    {
        if (mFork.isInherited())
        {
            return;
        }
        std::scoped_lock const lock{mTelling};
        mUnsent.push_back(notice);
        if (mUnsent.size() == 1 && !flush())
        {
            std::thread{[self = shared_from_this()] { detail::logFailure([&] { self->flushPatiently(); }); }}.detach();
        }
    }

private:
    bool flush()
    {
        while (!mUnsent.empty() && mChannel.send(pack(mUnsent.front())) != Channel::Sent::kNO_ROOM)
        {
            mUnsent.pop_front();
        }
        return mUnsent.empty();
    }

    void flushPatiently()
    {
        for (auto poll = mChannel.getPoll(POLLOUT); waitFor({&poll, 1});)
        {
            if (std::scoped_lock const lock{mTelling}; flush())
            {
                return;
            }
        }
    }

    ForkWatch mFork;
    Channel mChannel;
    std::atomic<std::uint64_t> mLeases{};
    std::mutex mAsking;
    std::mutex mTelling; //!< Guards mUnsent. While that is not empty, a thread is sending it.
    std::deque<PageRequest> mUnsent;
};

int requireDevice(Uuid const& gpu)
{
    if (auto const device = findDevice(gpu))
    {
        return *device;
    }
    fail("this process does not see the tensor's GPU; check CUDA_VISIBLE_DEVICES");
}

//! Maps the tensor. Unless it has no pages, the result ends `lease`.
ImportedTensor mapPages(Connection& connection, std::shared_ptr<std::uint64_t const> lease, Ticket const& ticket,
    std::chrono::milliseconds timeout)
{
    ImportedTensor imported{};
    std::unique_ptr<SharedRange> range;
    PageReply reply{};
    std::uint64_t pages = 0;
    std::uint64_t bytes = 0;
    do
    {
        auto message = connection.ask({*lease, pages, ticket.tensor}, timeout);
        reply = unpack<PageReply>(message.bytes);
        if (pages == 0)
        {
            auto const device = reply.isOnGpu ? requireDevice(reply.gpu) : -1;
            imported = {{nullptr, reply.type, reply.isOnGpu ? MemoryType::kGPU : MemoryType::kCPU, device, reply.shape,
                            reply.strides},
                nullptr, reply.isReadOnly};
            if (reply.totalBytes == 0)
            {
                return imported;
            }
            if (device >= 0)
            {
                releaseOverdue();
            }
            range = std::make_unique<SharedRange>(device, reply.totalBytes);
        }
        message.descriptors.resize(reply.pageBytes.size());
        for (std::size_t index = 0; index < reply.pageBytes.size() && bytes < reply.totalBytes; ++index, ++pages)
        {
            range->append(std::move(message.descriptors[index]), reply.pageBytes[index]);
            bytes += reply.pageBytes[index];
        }
    } while (bytes < reply.totalBytes);

    imported.ref.data = range->get().data() + reply.offset;
    imported.owner = keepWhileInUse(std::move(range), std::move(lease));
    return imported;
}

//! A ticket is counted only once `action` has succeeded, so a failure can be tried again.
template <typename Action>
ImportedTensor spend(
    char const* operation, std::string_view bytes, std::chrono::milliseconds timeout, Action const& action)
{
    checkTimeout(operation, timeout);
    auto const ticket = Ticket::parse(operation, bytes);
    try
    {
        auto const connection = Connection::to(ticket.exporter);
        auto const lease = connection->makeLease();
        auto result = action(*connection, lease, ticket, timeout);
        connection->tell({*lease, PageRequest::kCount, ticket.tensor});
        return result;
    }
    catch (OutOfMemory const&)
    {
        throw;
    }
    catch (Error const& error)
    {
        fail("{}: {}", operation, error.what());
    }
}

} // namespace

ImportedTensor openShared(std::string_view ticket, std::chrono::milliseconds timeout)
{
    return spend("openShared", ticket, timeout, mapPages);
}

void declineTicket(std::string_view ticket, std::chrono::milliseconds timeout)
{
    // It asks for pages past the last, which shows that the exporter is the right one and the ticket good.
    spend("declineTicket", ticket, timeout,
        [](Connection& connection, auto const& lease, Ticket const& parsed, auto patience)
        {
            connection.ask({*lease, PageRequest::kCount - 1, parsed.tensor}, patience);
            return ImportedTensor{};
        });
}

} // namespace tensorhold
