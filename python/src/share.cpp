//! `share`, `open_shared` and `revoke`.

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
    auto const queue = tensor.ref.device >= 0 ? currentQueue(tensor.ref.device) : Queue{};
    options.stream = queue.stream;
    auto const ticket = [&]
    {
        Unlocked const unlocked;
        // Not the storage, which would leave another library's tensor to a later call to drop.
        return shareTensor(tensor.ref, tensor.storage->owner, options);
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

// A pluggable allocator of PyTorch's.

void* allocateSegment(std::size_t bytes, int device, cudaStream_t /*stream*/)
{
    void* segment{};
    logFailure(
        [&]
        {
            try
            {
                segment = detail::allocateShareable(device, bytes, true);
            }
            catch (OutOfMemory const&)
            {
                // Null says so.
            }
        });
    return segment;
}

void freeSegment(void* segment, std::size_t /*bytes*/, int /*device*/, cudaStream_t /*stream*/)
{
    logFailure([segment] { detail::freeShareable(segment); });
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
    module.def("_segment_calls",
        []
        {
            return std::pair{
                reinterpret_cast<std::uintptr_t>(&allocateSegment), reinterpret_cast<std::uintptr_t>(&freeSegment)};
        });
}

} // namespace tensorhold::python
