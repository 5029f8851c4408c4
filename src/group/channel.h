#pragma once

#include "core/descriptor.h"
#include "group/wire.h"

#include <poll.h>

#include <chrono>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

// Unix sockets that carry descriptors. A descriptor gives access to memory and anyone may connect, so both ends check
// the other's user, and then a token that they learnt by another way. Nothing here blocks but the waits.

namespace tensorhold::detail::sharing
{

using Clock = std::chrono::steady_clock;
using Token = std::array<std::uint8_t, 16>;

[[nodiscard]] Token makeToken();

//! Throws Error unless `timeout` is from 1 ms to a day.
void checkTimeout(char const* operation, std::chrono::milliseconds timeout);

//! `TENSORHOLD_SOCKET_DIR`. If it is empty, sockets have abstract names.
[[nodiscard]] std::string getSocketFolder();

//! Two connected sockets, each for a Channel. They need no knock, so pass one on only over a trusted channel.
[[nodiscard]] std::pair<Descriptor, Descriptor> makeSocketPair();

//! All that is needed to reach a Listener.
struct Endpoint
{
    Text<107> name; //!< A path, or else an abstract name.
    Token knock;    //!< A secret that the caller sends first.
    Token answer;   //!< A secret that the listener sends back, to prove who it is.
};

struct Message
{
    std::string bytes;
    std::vector<Descriptor> descriptors; //!< Fewer than were sent, if this process is at its limit.
};

class Channel
{
public:
    static constexpr std::size_t kMostBytes = 16384;
    static constexpr std::size_t kMostDescriptors = 32;

    enum class Sent : std::uint8_t
    {
        kDONE,
        kNO_ROOM,
        kCLOSED
    };

    explicit Channel(Descriptor socket) noexcept;

    //! Connects and knocks. `receive` checks the answer before it gives any message. Throws Error if no one of this
    //! user listens there.
    [[nodiscard]] static Channel dial(Endpoint const& endpoint, std::string_view greeting = {});

    //! Thread-safe. `bytes` is not empty.
    [[nodiscard]] Sent send(std::string_view bytes, std::span<Descriptor const> descriptors = {}) const;
    //! Empty if no message has arrived. Once isClosed is true, none will.
    [[nodiscard]] std::optional<Message> receive();

    //! The other end sees the channel closed, once it has read what was sent.
    void stopSending() const noexcept;

    [[nodiscard]] bool isClosed() const noexcept
    {
        return mIsClosed;
    }

    //! False until `receive` has had the answer to the knock. Send no secret before.
    [[nodiscard]] bool isTrusted() const noexcept
    {
        return !mAwaitedAnswer && !mIsClosed;
    }

    [[nodiscard]] pollfd getPoll(short events = POLLIN) const noexcept
    {
        return {mSocket.get(), events, 0};
    }

private:
    [[nodiscard]] std::optional<Message> receiveAny();

    Descriptor mSocket;
    std::optional<Token> mAwaitedAnswer;
    bool mIsClosed{};
};

class Listener
{
public:
    struct Caller
    {
        Channel channel;
        std::string greeting;
    };

    Listener();
    Listener(Listener const&) = delete;
    Listener& operator=(Listener const&) = delete;
    ~Listener();

    [[nodiscard]] Endpoint const& getEndpoint() const noexcept
    {
        return mEndpoint;
    }

    //! The next caller that has sent the right knock. It hangs up on a wrong one, and does not wait for a silent one.
    [[nodiscard]] std::optional<Caller> admit();

    //! What to wait for before `admit` can have more.
    [[nodiscard]] std::vector<pollfd> getPolls() const;

    //! Removes the socket's file, if it has one.
    void unlinkName() const noexcept;

private:
    Endpoint mEndpoint{};
    Descriptor mSocket;
    std::deque<Channel> mStrangers;
};

//! Returns when one of `polls` is ready or a signal came. False once `deadline` has passed.
bool waitFor(std::span<pollfd> polls, Clock::time_point deadline = Clock::time_point::max());

//! The same amid a run of messages. It stays awake for a moment first, since waking a thread takes longer than an
//! answer.
bool waitAlertlyFor(std::span<pollfd> polls, Clock::time_point deadline = Clock::time_point::max());

} // namespace tensorhold::detail::sharing
