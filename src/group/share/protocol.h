#pragma once

#include "group/channel.h"

// An importer has one connection to each exporter, and numbers its leases. It asks for a lease's manifest, and then for
// the pages that it has not mapped yet. Those come a batch at a time and their descriptors are closed once mapped, so
// neither side has many open. The connection's end ends its leases.
//
// An importer that keeps pages mapped between leases gives the exporter a second channel. Before the exporter releases
// such a page it sends the page's serial there, and the importer sends that back once it has unmapped the page. That
// channel's end recalls all pages.

namespace tensorhold::detail::sharing
{

struct Ticket
{
    std::uint32_t version;
    Endpoint exporter;
    Token offer;
    std::uint8_t isOfMap;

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

struct LeaseRequest
{
    enum class Kind : std::uint64_t // NOLINT(performance-enum-size): it leaves no padding
    {
        // The first of these three begins the lease.
        kDESCRIBE, //!< The reply goes on with as much of the manifest as fits, from `offset`.
        kPAGES,    //!< The reply carries the descriptors of `pages`.
        kBORROW,   //!< The request carries the channel for recalls.
                   // These two get no reply.
        kCOUNT,    //!< One importer has opened the ticket, or will not.
        kRELEASE,  //!< The lease ends.
    };

    Kind kind;
    std::uint64_t lease;
    Token offer{};
    std::uint64_t offset{};
    std::uint64_t pageCount{};
    std::array<std::uint32_t, Channel::kMostDescriptors> pages{}; //!< Indices among the manifest's.
};

struct LeaseReply
{
    std::uint64_t lease; //!< First, so that it can be read alone.
    std::uint64_t manifestBytes;
    Text<256> error;
};

} // namespace tensorhold::detail::sharing
