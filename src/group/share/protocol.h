#pragma once

#include "group/channel.h"
#include "group/sharedRange.h"
#include "tensorhold/tensor/tensorRef.h"

// An importer has one connection to each exporter, and numbers its leases. It asks for a lease's pages a batch at a
// time and closes their descriptors once mapped, so neither side has many open. The connection's end ends its leases.

namespace tensorhold::detail::sharing
{

struct Ticket
{
    std::uint32_t version;
    Endpoint exporter;
    Token tensor;

    [[nodiscard]] static Ticket parse(char const* operation, std::string_view bytes)
    {
        if (bytes.size() != sizeof(Ticket))
        {
            fail("{}: a ticket has {} bytes, not {}", operation, sizeof(Ticket), bytes.size());
        }
        auto const ticket = unpack<Ticket>(bytes);
        if (ticket.version != kProtocolVersion)
        {
            fail("{}: this is no ticket, or is one from another release of Tensorhold", operation);
        }
        return ticket;
    }
};

struct PageRequest
{
    // Special values of `firstPage`, which get no reply.
    static constexpr std::uint64_t kRelease = ~std::uint64_t{0}; //!< The lease ends.
    static constexpr std::uint64_t kCount = kRelease - 1;        //!< One importer has mapped the tensor, or will not.

    std::uint64_t lease;
    std::uint64_t firstPage; //!< 0 begins the lease.
    Token tensor;
};

struct PageReply
{
    std::uint64_t lease; //!< First, so that it can be read alone.
    Text<256> error;
    DataType type;
    bool isOnGpu;
    bool isReadOnly;
    Uuid gpu;
    Shape shape;
    Shape strides;
    std::uint64_t offset; //!< Of the tensor's first element in the pages.
    std::uint64_t totalBytes;
    std::array<std::uint64_t, Channel::kMostDescriptors> pageBytes; //!< Of this batch, and then zeros.
};

} // namespace tensorhold::detail::sharing
