#include "group/channel.h"

#include "core/environment.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <thread>

namespace tensorhold::detail::sharing
{
namespace
{

//! A flood of silent callers must not use up the descriptors.
constexpr std::size_t kMostStrangers = 128;

[[noreturn]] void failSystem(std::string_view what)
{
    auto const code = errno;
    bool const lacksDescriptors = code == EMFILE || code == ETOOMANYREFS;
    fail("{}: {}{}", what, std::generic_category().message(code), lacksDescriptors ? "; raise `ulimit -n`" : "");
}

Descriptor makeSocket()
{
    Descriptor made{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    if (!made)
    {
        failSystem("making a socket");
    }
    return made;
}

template <typename Call>
int callWithAddress(Call call, Descriptor const& socket, std::string_view name)
{
    sockaddr_un address{AF_UNIX, {}};
    auto const lead = name.starts_with('/') ? 0 : 1;
    auto const length = offsetof(sockaddr_un, sun_path) + lead + name.copy(address.sun_path + lead, name.size());
    return call(socket.get(), reinterpret_cast<sockaddr const*>(&address), static_cast<socklen_t>(length));
}

bool isOwnUser(Descriptor const& socket)
{
    ucred peer{};
    socklen_t size = sizeof(peer);
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

//! Takes the same time wherever the tokens differ, so that timing reveals nothing of a secret.
bool startsWith(std::string_view bytes, Token const& token)
{
    unsigned difference = bytes.size() < token.size() ? 1 : 0;
    for (std::size_t index = 0; index < std::min(token.size(), bytes.size()); ++index)
    {
        difference |= static_cast<std::uint8_t>(bytes[index]) ^ token[index];
    }
    return difference == 0;
}

struct alignas(cmsghdr) Control
{
    std::array<char, CMSG_SPACE(Channel::kMostDescriptors * sizeof(int))> bytes{};
};

} // namespace

Token makeToken()
{
    Token token;
    if (getentropy(token.data(), token.size()) != 0)
    {
        failSystem("getentropy");
    }
    return token;
}

void checkTimeout(char const* operation, std::chrono::milliseconds timeout)
{
    if (timeout.count() <= 0 || timeout > std::chrono::days{1})
    {
        fail("{}: a timeout of {} ms is not between 1 ms and a day", operation, timeout.count());
    }
}

std::string getSocketFolder()
{
    auto const folder = environment::kSocketDir.read();
    return folder ? std::filesystem::absolute(*folder).string() : "";
}

std::pair<Descriptor, Descriptor> makeSocketPair()
{
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    {
        failSystem("making a pair of sockets");
    }
    return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

Channel::Channel(Descriptor socket) noexcept
    : mSocket{std::move(socket)}
{
}

Channel Channel::dial(Endpoint const& endpoint, std::string_view greeting)
{
    Channel channel{makeSocket()};
    if (callWithAddress(connect, channel.mSocket, endpoint.name.get()) != 0)
    {
        if (errno == ECONNREFUSED || errno == ENOENT)
        {
            fail("the other process has ended, or is on another host or in another container");
        }
        failSystem("connecting");
    }
    if (!isOwnUser(channel.mSocket))
    {
        fail("connecting: the other process belongs to another user");
    }
    channel.mAwaitedAnswer = endpoint.answer;
    channel.mIsClosed = channel.send(pack(endpoint.knock).append(greeting)) != Sent::kDONE;
    return channel;
}

Channel::Sent Channel::send(std::string_view bytes, std::span<Descriptor const> descriptors) const
{
    iovec part{const_cast<char*>(bytes.data()), bytes.size()};
    msghdr message{};
    message.msg_iov = &part;
    message.msg_iovlen = 1;
    Control control;
    if (!descriptors.empty())
    {
        message.msg_control = control.bytes.data();
        message.msg_controllen = CMSG_SPACE(descriptors.size() * sizeof(int));
        auto* const header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(descriptors.size() * sizeof(int));
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        std::ranges::transform(descriptors, reinterpret_cast<int*>(CMSG_DATA(header)), &Descriptor::get);
    }
    if (sendmsg(mSocket.get(), &message, MSG_NOSIGNAL) >= 0)
    {
        return Sent::kDONE;
    }
    if (errno != EAGAIN && errno != EPIPE && errno != ECONNRESET && errno != ENOTCONN)
    {
        failSystem("sending to another process");
    }
    return errno == EAGAIN ? Sent::kNO_ROOM : Sent::kCLOSED;
}

void Channel::stopSending() const noexcept
{
    shutdown(mSocket.get(), SHUT_WR);
}

std::optional<Message> Channel::receive()
{
    auto message = receiveAny();
    if (message && mAwaitedAnswer)
    {
        mIsClosed = !startsWith(message->bytes, *mAwaitedAnswer);
        mAwaitedAnswer.reset();
        return receiveAny();
    }
    return message;
}

std::optional<Message> Channel::receiveAny()
{
    if (mIsClosed)
    {
        return std::nullopt;
    }
    std::array<char, kMostBytes> bytes;
    iovec part{bytes.data(), bytes.size()};
    Control control;
    msghdr message{};
    auto const read = [&]
    {
        message = {nullptr, 0, &part, 1, control.bytes.data(), control.bytes.size(), 0};
        return recvmsg(mSocket.get(), &message, MSG_CMSG_CLOEXEC);
    };
    auto size = read();
    if (size == 0)
    {
        // Linux looks for a message first and for the end afterwards, so the peer's last one can arrive in between.
        size = read();
    }
    if (size < 0 && errno == ECONNRESET)
    {
        // The peer left a message of ours unread. That is reported once, ahead of what it sent.
        size = read();
    }
    if (size < 0)
    {
        mIsClosed = errno != EAGAIN;
        return std::nullopt;
    }
    Message result{{bytes.data(), static_cast<std::size_t>(size)}, {}};
    if (auto const* const header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS)
    {
        auto const count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (auto const number : std::span{reinterpret_cast<int const*>(CMSG_DATA(header)), count})
        {
            result.descriptors.emplace_back(number);
        }
    }
    mIsClosed = size == 0 || (message.msg_flags & MSG_TRUNC) != 0;
    return mIsClosed ? std::nullopt : std::optional{std::move(result)};
}

Listener::Listener()
    : mSocket{makeSocket()}
{
    auto const folder = getSocketFolder();
    auto const name = formatText(
        "{}{}tensorhold-{:016x}", folder, folder.empty() ? "" : "/", unpack<std::uint64_t>(pack(makeToken())));
    mEndpoint.name.set(name);
    if (mEndpoint.name.get() != name)
    {
        fail("TENSORHOLD_SOCKET_DIR: the path {} is above the {} bytes that a socket's may have", name,
            mEndpoint.name.get().size());
    }
    mEndpoint.knock = makeToken();
    mEndpoint.answer = makeToken();
    if (callWithAddress(bind, mSocket, name) != 0 || listen(mSocket.get(), SOMAXCONN) != 0)
    {
        failSystem(folder.empty() ? "listening" : "listening in TENSORHOLD_SOCKET_DIR, " + folder);
    }
}

Listener::~Listener()
{
    unlinkName();
}

void Listener::unlinkName() const noexcept
{
    if (mEndpoint.name.get().starts_with('/'))
    {
        unlink(std::string{mEndpoint.name.get()}.c_str());
    }
}

std::optional<Listener::Caller> Listener::admit()
{
    for (;;)
    {
        for (auto next = mStrangers.begin(); next != mStrangers.end();)
        {
            auto const knock = next->receive();
            if (knock && startsWith(knock->bytes, mEndpoint.knock)
                && next->send(pack(mEndpoint.answer)) != Channel::Sent::kNO_ROOM)
            {
                Caller caller{std::move(*next), knock->bytes.substr(sizeof(Token))};
                mStrangers.erase(next);
                return caller;
            }
            next = knock || next->isClosed() ? mStrangers.erase(next) : std::next(next);
        }
        Descriptor accepted{accept4(mSocket.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
        if (!accepted && errno == EAGAIN)
        {
            return std::nullopt;
        }
        if (!accepted && errno != ECONNABORTED)
        {
            failSystem("accepting a connection");
        }
        if (accepted && isOwnUser(accepted))
        {
            mStrangers.emplace_back(std::move(accepted));
        }
        if (mStrangers.size() > kMostStrangers)
        {
            mStrangers.pop_front();
        }
    }
}

std::vector<pollfd> Listener::getPolls() const
{
    std::vector<pollfd> polls{{mSocket.get(), POLLIN, 0}};
    for (auto const& stranger : mStrangers)
    {
        polls.push_back(stranger.getPoll());
    }
    return polls;
}

bool waitFor(std::span<pollfd> polls, Clock::time_point deadline)
{
    auto const left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left.count() <= 0)
    {
        return false;
    }
    auto const most = std::min<std::chrono::milliseconds>(left, std::chrono::days{1});
    if (poll(polls.data(), polls.size(), static_cast<int>(most.count())) < 0 && errno != EINTR)
    {
        failSystem("waiting for another process");
    }
    return true;
}

bool waitAlertlyFor(std::span<pollfd> polls, Clock::time_point deadline)
{
    constexpr std::chrono::microseconds kAlertTime{200};
    for (auto const end = std::min(deadline, Clock::now() + kAlertTime); Clock::now() < end; std::this_thread::yield())
    {
        if (poll(polls.data(), polls.size(), 0) > 0)
        {
            return true;
        }
    }
    return waitFor(polls, deadline);
}

} // namespace tensorhold::detail::sharing
