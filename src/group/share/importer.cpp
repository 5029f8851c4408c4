// `openShared`.

#include "core/forkWatch.h"
#include "device/driver.h"
#include "group/share/protocol.h"
#include "group/share/shareableBlocks.h"
#include "tensorhold/group/share.h"

#include <map>
#include <mutex>
#include <thread>

namespace tensorhold
{
namespace
{

using namespace sharing;

//! This process's line to one exporter, for as long as it has one of its tensors.
class Connection : public std::enable_shared_from_this<Connection>
{
public:
    explicit Connection(Endpoint const& exporter)
        : mChannel{Channel::dial(exporter)}
    {
    }

    static std::shared_ptr<Connection> to(Endpoint const& exporter)
    {
        static std::mutex mutex;
        static auto& known = *new std::map<std::string, std::weak_ptr<Connection>>;
        std::scoped_lock const lock{mutex};
        std::erase_if(known, [](auto const& entry) { return entry.second.expired(); });
        auto& slot = known[pack(exporter)];
        auto connection = slot.lock();
        if (!connection || connection->mFork.isInherited())
        {
            slot = connection = std::make_shared<Connection>(exporter);
        }
        return connection;
    }

    //! The lease ends with the result.
    std::shared_ptr<std::uint64_t const> makeLease()
    {
        return {new std::uint64_t{++mLeases},
            [self = shared_from_this()](std::uint64_t const* lease) mutable
            {
                logFailure([&] { self->release(*lease); });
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
            // A reply to a lease that was given up on is passed over.
            while (auto message = mChannel.receive())
            {
                if (unpack<std::uint64_t>(message->bytes) == request.lease)
                {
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

private:
    //! Leaves to a thread what does not fit into the socket, as when the exporter is stopped.
    void release(std::uint64_t lease)
    {
        if (mFork.isInherited())
        {
            return;
        }
        std::scoped_lock const lock{mReleasing};
        mUnsent.push_back(lease);
        if (mUnsent.size() == 1 && !flush())
        {
            std::thread{[self = shared_from_this()] { logFailure([&] { self->flushPatiently(); }); }}.detach();
        }
    }

    bool flush()
    {
        while (!mUnsent.empty()
            && mChannel.send(pack(PageRequest{mUnsent.back(), PageRequest::kRelease, {}})) != Channel::Sent::kNO_ROOM)
        {
            mUnsent.pop_back();
        }
        return mUnsent.empty();
    }

    void flushPatiently()
    {
        for (auto poll = mChannel.getPoll(POLLOUT); waitFor({&poll, 1});)
        {
            if (std::scoped_lock const lock{mReleasing}; flush())
            {
                return;
            }
        }
    }

    ForkWatch mFork;
    Channel mChannel;
    std::atomic<std::uint64_t> mLeases{};
    std::mutex mAsking;
    std::mutex mReleasing; //!< Guards mUnsent, which has a thread whenever it is left with some.
    std::vector<std::uint64_t> mUnsent;
};

int findDevice(Uuid const& gpu)
{
    static_cast<void>(driver());
    for (int device = 0; device < driverStatus().deviceCount; ++device)
    {
        if (getUuid(device) == gpu)
        {
            return device;
        }
    }
    fail("this process does not see the tensor's GPU; check CUDA_VISIBLE_DEVICES");
}

ImportedTensor open(Ticket const& ticket, std::chrono::milliseconds timeout)
{
    auto const connection = Connection::to(ticket.exporter);
    auto lease = connection->makeLease();
    ImportedTensor imported{};
    std::unique_ptr<SharedRange> range;
    PageReply reply{};
    std::uint64_t pages = 0;
    std::uint64_t bytes = 0;
    do
    {
        auto message = connection->ask({*lease, pages, ticket.tensor}, timeout);
        reply = unpack<PageReply>(message.bytes);
        if (!reply.error.get().empty())
        {
            fail("{}", reply.error.get());
        }
        if (pages == 0)
        {
            auto const device = reply.isOnGpu ? findDevice(reply.gpu) : -1;
            imported = {{nullptr, reply.type, reply.isOnGpu ? MemoryType::kGPU : MemoryType::kCPU, device, reply.shape,
                            reply.strides},
                nullptr, reply.isReadOnly};
            if (reply.totalBytes == 0)
            {
                return imported;
            }
            range = std::make_unique<SharedRange>(device, reply.totalBytes);
        }
        message.descriptors.resize(reply.pageBytes.size());
        for (std::size_t index = 0; index < reply.pageBytes.size() && bytes < reply.totalBytes; ++index, ++pages)
        {
            range->append(message.descriptors[index], reply.pageBytes[index]);
            bytes += reply.pageBytes[index];
        }
    } while (bytes < reply.totalBytes);

    imported.ref.data = range->get().data() + reply.offset;
    imported.owner = keepWhileInUse(std::move(range), std::move(lease));
    return imported;
}

} // namespace

ImportedTensor openShared(std::string_view ticket, std::chrono::milliseconds timeout)
{
    checkTimeout("openShared", timeout);
    auto const parsed = Ticket::parse("openShared", ticket);
    try
    {
        return open(parsed, timeout);
    }
    catch (OutOfMemory const&)
    {
        throw;
    }
    catch (Error const& error)
    {
        fail("openShared: {}", error.what());
    }
}

} // namespace tensorhold
