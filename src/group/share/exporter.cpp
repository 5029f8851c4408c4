// `shareTensor`, `shareTensors` and loans, and revoking their tickets.

#include "copy/streamScope.h"
#include "core/forkWatch.h"
#include "group/share/exportBuilder.h"
#include "lifetime/deviceFences.h"
#include "tensor/refLayout.h"
#include "tensorhold/group/share.h"
#include "tensorhold/memory/sleep.h"

namespace tensorhold
{
namespace
{

using detail::sharing::ExportBuilder;
using detail::sharing::Server;

void awaitWriters(int device, std::optional<StreamRef> stream)
{
    auto const fence
        = stream ? Fence::afterStream(stream->get(), StreamScope{*stream}.getDevice()) : DeviceFences{}.of(device);
    if (!fence)
    {
        fail("shareTensor: must wait for the tensor, but a graph is being captured");
    }
    fence->synchronize();
}

std::string offerTensors(
    std::span<SharedEntry const> tensors, bool isMap, std::shared_ptr<void const> owner, ShareOptions const& options)
{
    if (options.importers < 1)
    {
        fail("shareTensor: a ticket is for at least 1 importer, not {}", options.importers);
    }
    ExportBuilder builder{options.exposeNeighbours};
    for (auto const& [name, ref, isReadOnly] : tensors)
    {
        try
        {
            checkRef("shareTensor", ref);
            checkAwake("shareTensor", ref.data);
            builder.add({name, ref, isReadOnly || options.isReadOnly});
        }
        catch (Error const& error)
        {
            if (!isMap)
            {
                throw;
            }
            fail("{} (for the tensor '{}')", error.what(), name);
        }
    }
    for (auto const device : builder.listDevices())
    {
        awaitWriters(device, options.stream);
    }
    auto ticket = Server::instance().offer(std::move(builder).finish(std::move(owner)), options.importers);
    ticket.isOfMap = isMap ? 1 : 0;
    return detail::sharing::pack(ticket);
}

} // namespace

std::string shareTensor(TensorRef const& tensor, std::shared_ptr<void const> owner, ShareOptions const& options)
{
    return offerTensors(std::array{SharedEntry{{}, tensor}}, false, std::move(owner), options);
}

std::string shareTensor(ITensor::SharedPtr const& tensor, ShareOptions const& options)
{
    if (!tensor)
    {
        fail("shareTensor: the tensor is null");
    }
    return shareTensor(TensorRef::of(*tensor), tensor, options);
}

std::string shareTensors(
    std::span<SharedEntry const> tensors, std::shared_ptr<void const> owner, ShareOptions const& options)
{
    return offerTensors(tensors, true, std::move(owner), options);
}

std::string shareTensors(ITensor::TensorMap const& tensors, ShareOptions const& options)
{
    std::vector<SharedEntry> entries;
    for (auto const& [name, tensor] : tensors)
    {
        if (!tensor)
        {
            fail("shareTensors: the tensor '{}' is null", name);
        }
        entries.push_back({name, TensorRef::of(*tensor)});
    }
    return shareTensors(entries, std::make_shared<ITensor::TensorMap const>(tensors), options);
}

bool revokeTicket(std::string_view ticket)
{
    return Server::instance().revoke(detail::sharing::Ticket::parse("revokeTicket", ticket));
}

std::size_t revokeAllTickets()
{
    return Server::instance().revokeAll();
}

struct detail::Loan::State
{
    TensorRef tensor;
    sharing::Ticket ticket = Server::instance().makeTicket();
    ForkWatch fork{};

    ~State()
    {
        if (!fork.isInherited())
        {
            Server::instance().revoke(ticket);
        }
    }
};

detail::Loan::Loan(TensorRef const& tensor)
    : mState{new State{tensor}}
{
    checkRef("Loan", tensor);
}

std::string detail::Loan::offer() const
{
    if (mState->fork.isInherited())
    {
        failForked("Loan::offer");
    }
    Server::instance().lend(mState->ticket,
        [tensor = mState->tensor]
        {
            ExportBuilder builder{true};
            builder.add({{}, tensor});
            return std::move(builder).finish(nullptr);
        });
    return sharing::pack(mState->ticket);
}

} // namespace tensorhold
