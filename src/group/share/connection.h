#pragma once

#include "group/share/pageMirror.h"
#include "group/share/protocol.h"

#include <atomic>

namespace tensorhold::detail::sharing
{

//! This process's connection to one exporter. It lasts for as long as we have any of that exporter's tensors, or a
//! mirror of its pages. Thread-safe.
class Connection : public std::enable_shared_from_this<Connection>
{
public:
    explicit Connection(Endpoint const& exporter);

    [[nodiscard]] static std::shared_ptr<Connection> to(Endpoint const& exporter);

    //! How often this process has waited for any exporter's reply.
    [[nodiscard]] static std::uint64_t countRoundTrips() noexcept
    {
        return mRoundTrips;
    }

    //! The exporter keeps a ticket's tensors for each lease. Destroying the result tells it that this lease has ended.
    [[nodiscard]] std::shared_ptr<std::uint64_t const> makeLease();

    //! Throws the error that the reply names.
    Message ask(LeaseRequest const& request, std::chrono::milliseconds timeout, std::span<Descriptor const> sent = {});

    //! Never waits. If the socket is full, as when the exporter is stopped, a new thread sends the notice later.
    void tell(LeaseRequest const& notice);

    //! The mirror from which the exporter can recall pages. A thread answers for it until the exporter hangs up or
    //! ends. `lease` is one that has begun.
    [[nodiscard]] std::shared_ptr<PageMirror> getMirror(std::uint64_t lease, std::chrono::milliseconds timeout);

private:
    bool flush();
    void flushPatiently();

    static inline std::atomic<std::uint64_t> mRoundTrips{0};

    ForkWatch mFork;
    Channel mChannel;
    std::atomic<std::uint64_t> mLeases{};
    std::mutex mAsking;
    std::mutex mTelling; //!< Guards mUnsent. While that is not empty, a thread is sending it.
    std::deque<LeaseRequest> mUnsent;
    std::mutex mMirroring; //!< Guards mMirror.
    std::shared_ptr<PageMirror> mMirror;
};

} // namespace tensorhold::detail::sharing
