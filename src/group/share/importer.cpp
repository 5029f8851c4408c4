// `openShared`, `openSharedTensors` and `declineTicket`.

#include "device/call.h"
#include "group/share/connection.h"
#include "lifetime/releases.h"
#include "lifetime/useLog.h"
#include "tensor/refLayout.h"
#include "tensorhold/group/share.h"

namespace tensorhold
{
namespace
{

using namespace detail::sharing;

//! One attempt to open a ticket.
struct Opening
{
    Connection& connection;
    std::shared_ptr<std::uint64_t const> lease;
    Token offer;
    std::chrono::milliseconds timeout;

    [[nodiscard]] Manifest fetchManifest() const
    {
        std::string bytes;
        for (;;)
        {
            auto const message = connection.ask({LeaseRequest::Kind::kDESCRIBE, *lease, offer, bytes.size()}, timeout);
            std::string_view part{message.bytes};
            auto const reply = unpack<LeaseReply>(part);
            if (bytes.append(part).size() >= reply.manifestBytes)
            {
                return Manifest::decode(bytes);
            }
        }
    }

    [[nodiscard]] std::vector<Descriptor> fetchPages(std::span<std::uint32_t const> pages) const
    {
        LeaseRequest request{LeaseRequest::Kind::kPAGES, *lease, offer, 0, pages.size()};
        std::ranges::copy(pages, request.pages.begin());
        return connection.ask(request, timeout).descriptors;
    }
};

//! Finds this process's devices for the exporter's GPUs.
class RouteFinder
{
public:
    explicit RouteFinder(std::optional<int> chosen)
        : mChosen{chosen}
    {
    }

    [[nodiscard]] PageMirror::Route of(Manifest::Place const& place)
    {
        if (!place.isOnGpu)
        {
            return {-1, -1};
        }
        if (auto const known = mRoutes.find(place.gpu); known != mRoutes.end())
        {
            return known->second;
        }
        auto const owner = findDevice(place.gpu);
        if (!owner)
        {
            fail("this process does not see the tensor's GPU; check CUDA_VISIBLE_DEVICES");
        }
        auto const user = mChosen.value_or(*owner);
        checkDevice(user, "device");
        if (!canReach(user, *owner))
        {
            fail("device {} has no path to the tensor, which is on device {}; open it there and copy it", user, *owner);
        }
        return mRoutes[place.gpu] = {*owner, user};
    }

private:
    std::optional<int> mChosen;
    std::map<Uuid, PageMirror::Route> mRoutes;
};

//! What the tensors of an opened ticket own together.
struct OpenTicket
{
    std::shared_ptr<std::uint64_t const> lease; //!< First, so that the exporter hears of the end after the claim's.
    std::unique_ptr<PageMirror::Claim> claim;
    std::vector<std::span<std::byte const>> onGpu{};
};

//! The exporter may reuse the memory once the lease has ended, so that waits for all our work that can reach it.
void endWhenIdle(std::shared_ptr<OpenTicket const> open, bool knowsAllCaptures)
{
    if (open->onGpu.empty() || isDriverClosed())
    {
        return;
    }
    UseSet uses;
    for (auto const span : open->onGpu)
    {
        // They stay in the log, since another import of the same memory has the same address.
        uses.add(findUses(span.data(), span.size()));
    }
    auto devices = listUsedDevices();
    detail::logFailure([&] { devices = listStartedDevices(); });
    std::erase_if(devices, [&](int device) { return !open->claim->isOpenTo(device); });
    for (auto const device : devices)
    {
        bool isIdle = false;
        detail::logFailure(
            [&]
            {
                if (auto const fence = knowsAllCaptures ? DeviceFences{}.of(device) : nullptr)
                {
                    fence->synchronize();
                    isIdle = true;
                }
            });
        if (!isIdle)
        {
            uses.add(UseSet::ofDevice(device));
        }
    }
    releaseAfter(std::move(uses), [kept = std::move(open)] {});
}

ImportedTensors mapTensors(Opening const& opening, OpenOptions const& options)
{
    auto manifest = opening.fetchManifest();
    RouteFinder finder{options.device};
    std::vector<PageMirror::Route> routes;
    for (auto const& stretch : manifest.stretches)
    {
        routes.push_back(finder.of(stretch.place));
    }
    if (std::ranges::any_of(routes, [](auto const& route) { return route.user >= 0; }))
    {
        releaseOverdue();
    }
    auto const mirror = std::ranges::any_of(manifest.stretches, &Manifest::Stretch::isPooled)
        ? opening.connection.getMirror(*opening.lease, opening.timeout)
        : std::make_shared<PageMirror>();
    auto open = std::make_shared<OpenTicket>(
        OpenTicket{opening.lease, mirror->claim(manifest, routes, std::bind_front(&Opening::fetchPages, &opening))});

    ImportedTensors tensors;
    tensors.reserve(manifest.tensors.size());
    for (std::size_t index = 0; index < manifest.tensors.size(); ++index)
    {
        auto const& entry = manifest.tensors[index];
        TensorRef ref{nullptr, entry.type, entry.place.isOnGpu ? MemoryType::kGPU : MemoryType::kCPU,
            finder.of(entry.place).user, entry.shape, entry.strides};
        if (entry.hasElements)
        {
            ref.data = open->claim->getBegin(entry.stretch) + entry.offset;
            if (entry.place.isOnGpu)
            {
                open->onGpu.push_back(getByteSpan(ref));
            }
        }
        tensors.emplace_back(std::move(manifest.names[index]), ImportedTensor{ref, nullptr, entry.isReadOnly});
    }
    std::shared_ptr<void const> const owner{open.get(),
        [open, knowsAllCaptures = options.knowsAllCaptures](void const* /*same*/) mutable
        { detail::logFailure([&] { endWhenIdle(std::move(open), knowsAllCaptures); }); }};
    for (auto& [name, tensor] : tensors)
    {
        tensor.owner = owner;
    }
    return tensors;
}

//! A ticket is counted only once `action` has succeeded, so a failure can be tried again.
template <typename Action>
ImportedTensors spend(
    char const* operation, std::string_view bytes, std::chrono::milliseconds timeout, Action const& action)
{
    checkTimeout(operation, timeout);
    auto const ticket = Ticket::parse(operation, bytes);
    try
    {
        auto const connection = Connection::to(ticket.exporter);
        Opening const opening{*connection, connection->makeLease(), ticket.offer, timeout};
        auto result = action(opening);
        connection->tell({LeaseRequest::Kind::kCOUNT, *opening.lease, ticket.offer});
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

ImportedTensor openShared(std::string_view ticket, OpenOptions const& options)
{
    if (detail::isTicketOfMap(ticket))
    {
        fail("openShared: the ticket is for a map of tensors; use openSharedTensors");
    }
    auto const open = [&](Opening const& opening) { return mapTensors(opening, options); };
    return spend("openShared", ticket, options.timeout, open).at(0).second;
}

ImportedTensor openShared(std::string_view ticket, std::chrono::milliseconds timeout)
{
    return openShared(ticket, OpenOptions{.timeout = timeout});
}

ImportedTensors openSharedTensors(std::string_view ticket, OpenOptions const& options)
{
    if (Ticket::parse("openSharedTensors", ticket).isOfMap == 0)
    {
        fail("openSharedTensors: the ticket is for one tensor; use openShared");
    }
    auto const open = [&](Opening const& opening) { return mapTensors(opening, options); };
    return spend("openSharedTensors", ticket, options.timeout, open);
}

void declineTicket(std::string_view ticket, std::chrono::milliseconds timeout)
{
    // It asks for no pages, which shows that the exporter is the right one and the ticket good.
    spend("declineTicket", ticket, timeout,
        [](Opening const& opening)
        {
            static_cast<void>(opening.fetchPages({}));
            return ImportedTensors{};
        });
}

bool detail::isTicketOfMap(std::string_view ticket)
{
    return Ticket::parse("openShared", ticket).isOfMap != 0;
}

std::uint64_t detail::countRoundTrips() noexcept
{
    return Connection::countRoundTrips();
}

} // namespace tensorhold
