#include "group/channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <utility>

namespace
{

bool gEndsTooEarly = false;

} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker chooses these names
extern "C" ssize_t __real_recvmsg(int socket, msghdr* message, int flags);

extern "C" ssize_t __wrap_recvmsg(int socket, msghdr* message, int flags)
{
    return std::exchange(gEndsTooEarly, false) ? 0 : __real_recvmsg(socket, message, flags);
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace tensorhold::detail::sharing
{
namespace
{

// On rare occasions Linux does this, when a peer sends and closes during a read.
TEST(Channel, GivesTheLastMessageThoughTheKernelReportsTheEndFirst)
{
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
    Channel channel{Descriptor{ends[0]}};
    ASSERT_EQ(Channel{Descriptor{ends[1]}}.send("last"), Channel::Sent::kDONE);

    gEndsTooEarly = true;
    EXPECT_EQ(channel.receive().value_or(Message{}).bytes, "last");
    EXPECT_FALSE(channel.receive());
    EXPECT_TRUE(channel.isClosed());
}

} // namespace
} // namespace tensorhold::detail::sharing
