//! `share`, `open_shared`, `revoke` and `revoke_all`.

#include "tensorhold/group/share.h"

#include "bindings.h"
#include "tensorhold/group/shareable.h"

#include <nanobind/stl/pair.h>

namespace tensorhold::python
{
namespace
{

std::string_view viewOf(nb::bytes const& ticket)
{
    return {ticket.c_str(), ticket.size()};
}

nb::bytes shareAny(nb::handle object, bool exposeNeighbours, int importers)
{
    auto const tensor = toTensor(object);
    awaitOnHost(tensor);
    ShareOptions options{exposeNeighbours, importers, tensor.isReadOnly};
    // Another library's work may be on any stream, and a Queue pickles on a thread that has no current one. So for its
    // tensors the whole GPU is waited for.
    if (tensor.ref.device >= 0 && !tensor.storage->isForeign && !tensor.storage->isLent)
    {
        options.stream = Queue::of(nullptr, tensor.ref.device, true).stream;
    }
    // Another library's deleter takes the GIL in a way that aborts a thread of ours at exit, so a capsule has Python
    // call it. The capsule keeps the owner and not the storage, whose end would put off the deleter to a later call.
    using KeptPointer = std::shared_ptr<void const>;
    nb::capsule keeper{
        new KeptPointer{tensor.storage->owner}, [](void* kept) noexcept { delete static_cast<KeptPointer*>(kept); }};
    auto owner = share(keeper.release().ptr());
    auto const ticket = [&]
    {
        Unlocked const unlocked;
        return shareTensor(tensor.ref, std::move(owner), options);
    }();
    return nb::bytes{ticket.data(), ticket.size()};
}

Tensor openAny(nb::bytes const& ticket, double timeout)
{
    auto const patience = parseSeconds(timeout);
    auto const bytes = viewOf(ticket);
    Unlocked const unlocked;
    auto imported = openShared(bytes, patience);
    Tensor tensor{imported.ref, std::make_shared<Storage>(), imported.isReadOnly};
    tensor.storage->owner = unlockingAtEnd(std::move(imported.owner));
    return tensor;
}

//! Offering and ending a loan release the GIL, since they wait for a lock that is held while a pool is asked.
struct HeldLoan
{
    std::shared_ptr<detail::Loan const> loan;
};

nb::bytes offerLoan(HeldLoan const& self)
{
    auto const ticket = [&]
    {
        Unlocked const unlocked;
        return self.loan->offer();
    }();
    return nb::bytes{ticket.data(), ticket.size()};
}

// PyTorch calls these two as a pluggable allocator.

void* allocateSegment(std::size_t bytes, int device, cudaStream_t /*stream*/)
{
    void* segment{};
    detail::logFailure(
        [&]
        {
            try
            {
                segment = detail::allocateShareable(device, bytes, true);
            }
            catch (OutOfMemory const&)
            {
                // PyTorch takes null to mean that there is no room.
            }
        });
    return segment;
}

void freeSegment(void* segment, std::size_t /*bytes*/, int /*device*/, cudaStream_t /*stream*/)
{
    detail::logFailure([segment] { detail::freeShareable(segment); });
}

} // namespace

void bindShare(nb::module_& module)
{
    using namespace nb::literals;
    module.def("share", &shareAny, "tensor"_a, nb::kw_only(), "expose_neighbours"_a = false, "importers"_a = 1,
        "A secret ticket with which `open_shared` maps the tensor in another process. Waits for work on the tensor.\n\n"
        "The tensor was made with `shareable=True`, or else lies in Tensorhold's GPU pool and needs\n"
        "`expose_neighbours`: importers can then read and write all that is in its pages. The memory is kept until\n"
        "the ticket has been opened `importers` times, and then until all have let go or died.");
    module.def("open_shared", &openAny, "ticket"_a, "timeout"_a = 60.0,
        "Maps the tensor of a ticket, whose maker must be alive. The result outlives that process.");
    module.def(
        "revoke",
        [](nb::bytes const& ticket)
        {
            auto const bytes = viewOf(ticket);
            Unlocked const unlocked;
            return revokeTicket(bytes);
        },
        "ticket"_a, "Refuses further importers of a ticket. False if it was of no use already.");
    module.def(
        "revoke_all",
        []
        {
            Unlocked const unlocked;
            return revokeAllTickets();
        },
        "Revokes every ticket of this process, those of multiprocessing too. Returns how many awaited an importer.");
    nb::class_<HeldLoan>(module, "_Loan")
        .def("__init__",
            [](HeldLoan* self, nb::handle tensor)
            { new (self) HeldLoan{unlockingAtEnd(std::make_shared<detail::Loan const>(toTensor(tensor).ref))}; })
        .def("offer", &offerLoan);
    module.def("_decline",
        [](nb::bytes const& ticket)
        {
            auto const bytes = viewOf(ticket);
            Unlocked const unlocked;
            declineTicket(bytes);
        });
    module.def("_segment_calls",
        []
        {
            return std::pair{
                reinterpret_cast<std::uintptr_t>(&allocateSegment), reinterpret_cast<std::uintptr_t>(&freeSegment)};
        });
}

} // namespace tensorhold::python
