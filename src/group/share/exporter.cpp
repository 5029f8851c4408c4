// `shareTensor` and loans, and revoking their tickets.

#include "copy/streamScope.h"
#include "core/forkWatch.h"
#include "group/share/server.h"
#include "group/share/shareableMemory.h"
#include "memory/pool/access.h"
#include "tensor/refLayout.h"
#include "tensorhold/group/share.h"
#include "tensorhold/memory/sleep.h"
#include "tensorhold/memory/sparseMemory.h"

namespace tensorhold
{
namespace
{

using detail::sharing::Export;
using detail::sharing::Server;

[[noreturn]] void failNeighbours()
{
    fail("shareTensor: the tensor's pages hold other tensors too, which the importer could read and write; allocate it "
         "as shareable, or ask to expose its neighbours");
}

//! These two return where the pages begin.
void const* describeShareable(
    Export& offer, detail::sharing::ShareableMemory const& shareable, std::span<std::byte const> span)
{
    auto const pages = shareable.pages->get();
    if (span.data() + span.size() > pages.data() + pages.size())
    {
        fail("shareTensor: the tensor's {} bytes pass the end of its block", span.size());
    }
    offer.pageBytes = {pages.size()};
    offer.exportPage = [kept = shareable.pages](std::size_t /*page*/) { return kept->exportPage(); };
    return pages.data();
}

void const* describePooled(Export& offer, DevicePool& pool, std::span<std::byte const> span)
{
    std::shared_ptr<PageSource const> const source = PageSource::forSharing(pool.getDevice());
    // The pool neither moves nor releases the pages of a held block.
    auto hold = std::make_shared<DevicePool::Hold>(pool.hold(span.data()));
    auto const begin = toDevicePointer(span.data());
    auto const pages = detail::pool::listPages(pool, {begin, begin + span.size()});
    std::vector<PageHandle> handles;
    for (auto const& page : pages)
    {
        offer.pageBytes.push_back(page.addresses.size());
        handles.push_back(page.handle);
    }
    offer.exportPage = [hold, handles, source](std::size_t page) { return source->exportPage(handles[page]); };
    return toPointer(pages.front().addresses.begin);
}

//! Returns the device, or -1 for the host.
int describePages(Export& offer, TensorRef const& tensor, bool exposeNeighbours)
{
    if (tensor.memory == MemoryType::kGPU && isDriverInherited())
    {
        failForked("shareTensor");
    }
    auto const span = getByteSpan(tensor);
    void const* begin{};
    int device{};
    if (auto const shareable = detail::sharing::findShareable(span.data()); shareable.pages)
    {
        if (shareable.hasNeighbours && !exposeNeighbours)
        {
            failNeighbours();
        }
        begin = describeShareable(offer, shareable, span);
        device = shareable.pages->getDevice();
    }
    else if (auto* const pool = tensor.memory == MemoryType::kGPU ? detail::pool::ownerOf(span.data()) : nullptr)
    {
        // The pages of sparse memory hold nothing else.
        if (auto const sparse = SparseMemory::containing(span.data()))
        {
            ByteRange const whole{toAddress(span.data()) - toAddress(sparse->data()), span.size()};
            sparse->checkCommitted("shareTensor", {&whole, 1});
        }
        else if (!exposeNeighbours)
        {
            failNeighbours();
        }
        begin = describePooled(offer, *pool, span);
        device = pool->getDevice();
    }
    else
    {
        fail("shareTensor: this {} memory was not allocated by this process as shareable, or from a GPU pool of "
             "Tensorhold's; copy it to a shareable tensor",
            getMemoryTypeName(tensor.memory));
    }
    offer.description.offset = toDevicePointer(tensor.data) - toDevicePointer(begin);
    for (auto const bytes : offer.pageBytes)
    {
        offer.description.totalBytes += bytes;
    }
    return device;
}

//! Fills in all but the owner. Returns the device, or -1 for the host.
int describeExport(Export& offer, TensorRef const& tensor, ShareOptions const& options)
{
    auto& description = offer.description;
    detail::sharing::clear(description);
    description.type = tensor.type;
    description.isReadOnly = options.isReadOnly;
    description.shape.nbDims = description.strides.nbDims = tensor.shape.nbDims;
    std::copy_n(tensor.shape.d, tensor.shape.nbDims, description.shape.d);
    std::copy_n(tensor.strides.d, tensor.shape.nbDims, description.strides.d);
    auto const device = tensor.getSize() != 0 ? describePages(offer, tensor, options.exposeNeighbours) : tensor.device;
    if (device >= 0)
    {
        description.isOnGpu = true;
        description.gpu = detail::sharing::getUuid(device);
    }
    return device;
}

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

} // namespace

std::string shareTensor(TensorRef const& tensor, std::shared_ptr<void const> owner, ShareOptions const& options)
{
    checkRef("shareTensor", tensor);
    checkAwake("shareTensor", tensor.data);
    if (options.importers < 1)
    {
        fail("shareTensor: a ticket is for at least 1 importer, not {}", options.importers);
    }
    Export offer;
    offer.owner = std::move(owner);
    if (auto const device = describeExport(offer, tensor, options); device >= 0)
    {
        awaitWriters(device, options.stream);
    }
    return detail::sharing::pack(Server::instance().offer(std::move(offer), options.importers));
}

std::string shareTensor(ITensor::SharedPtr const& tensor, ShareOptions const& options)
{
    if (!tensor)
    {
        fail("shareTensor: the tensor is null");
    }
    return shareTensor(TensorRef::of(*tensor), tensor, options);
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
            Export lent;
            describeExport(lent, tensor, {.exposeNeighbours = true});
            return lent;
        });
    return sharing::pack(mState->ticket);
}

} // namespace tensorhold
