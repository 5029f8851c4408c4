//! `share`, `open_shared`, `revoke` and `revoke_all`.

#include "tensorhold/group/share.h"

#include "bindings.h"
#include "tensorhold/group/shareable.h"

#include <nanobind/stl/pair.h>

#include <map>
#include <vector>

namespace tensorhold::python
{
namespace
{

std::string_view viewOf(nb::bytes const& ticket)
{
    return {ticket.c_str(), ticket.size()};
}

//! The tensors of one ticket.
class Shipment
{
public:
    void add(std::string name, nb::handle object)
    {
        auto const tensor = toTensor(object);
        awaitOnHost(tensor);
        // Another library's work may be on any stream, and a Queue pickles on a thread that has no current one. So for
        // its tensors the whole GPU is waited for.
        if (tensor.ref.device >= 0)
        {
            mNeedsWholeGpu = mNeedsWholeGpu || tensor.storage->isForeign || tensor.storage->isLent
                || mDevice.value_or(tensor.ref.device) != tensor.ref.device;
            mDevice = tensor.ref.device;
        }
        mEntries.push_back({std::move(name), tensor.ref, tensor.isReadOnly});
        mOwners.push_back(tensor.storage->owner);
    }

    [[nodiscard]] nb::bytes offer(bool isMap, ShareOptions options) &&
    {
        if (mDevice && !mNeedsWholeGpu)
        {
            options.stream = Queue::of(nullptr, *mDevice, true).stream;
        }
        // Another library's deleter takes the GIL in a way that aborts a thread of ours at exit, so a capsule has
        // Python call it. The capsule keeps the owners and not the storages, whose end would put off the deleter to a
        // later call.
        nb::capsule keeper{
            new Owners{std::move(mOwners)}, [](void* kept) noexcept { delete static_cast<Owners*>(kept); }};
        auto owner = share(keeper.release().ptr());
        auto const ticket = [&]
        {
            Unlocked const unlocked;
            if (isMap)
            {
                return shareTensors(mEntries, std::move(owner), options);
            }
            options.isReadOnly = mEntries.front().isReadOnly;
            return shareTensor(mEntries.front().ref, std::move(owner), options);
        }();
        return nb::bytes{ticket.data(), ticket.size()};
    }

private:
    using Owners = std::vector<std::shared_ptr<void const>>;

    std::vector<SharedEntry> mEntries;
    Owners mOwners;
    std::optional<int> mDevice;
    bool mNeedsWholeGpu{};
};

nb::bytes shareAny(nb::handle object, bool exposeNeighbours, int importers)
{
    static nb::handle const mappingType = nb::object{nb::module_::import_("collections.abc").attr("Mapping")}.release();
    Shipment shipment;
    bool const isMap = nb::isinstance(object, mappingType);
    if (isMap)
    {
        for (auto const name : object)
        {
            if (!nb::isinstance<nb::str>(name))
            {
                raise(PyExc_TypeError, "the names of shared tensors are strings, not %R", name.ptr());
            }
            shipment.add(nb::cast<std::string>(name), nb::object{object[name]});
        }
    }
    else
    {
        shipment.add({}, object);
    }
    return std::move(shipment).offer(isMap, {exposeNeighbours, importers});
}

std::shared_ptr<Storage> makeImportStorage(std::shared_ptr<void const> owner)
{
    auto storage = std::make_shared<Storage>();
    storage->owner = unlockingAtEnd(std::move(owner));
    return storage;
}

Tensor openOne(nb::bytes const& ticket, OpenOptions const& options)
{
    auto const bytes = viewOf(ticket);
    Unlocked const unlocked;
    auto imported = openShared(bytes, options);
    return {imported.ref, makeImportStorage(std::move(imported.owner)), imported.isReadOnly};
}

nb::object openAny(nb::bytes const& ticket, double timeout, std::optional<int> device)
{
    OpenOptions const options{parseSeconds(timeout), device};
    auto const bytes = viewOf(ticket);
    if (!detail::isTicketOfMap(bytes))
    {
        return nb::cast(openOne(ticket, options));
    }
    auto imported = [&]
    {
        Unlocked const unlocked;
        return openSharedTensors(bytes, options);
    }();
    // Tensors may overlap, as tied weights do, so those of a device have one storage, which orders the work on them.
    std::map<int, std::shared_ptr<Storage>> storages;
    nb::dict tensors;
    for (auto& [name, tensor] : imported)
    {
        auto& storage = storages[tensor.ref.device];
        if (!storage)
        {
            storage = makeImportStorage(tensor.owner);
        }
        tensors[nb::str{name.data(), name.size()}] = Tensor{tensor.ref, storage, tensor.isReadOnly};
    }
    return tensors;
}

//! For torch.multiprocessing, whose tensors come and go one by one.
Tensor openMessage(nb::bytes const& ticket, std::optional<int> device)
{
    return openOne(ticket, {.device = device, .knowsAllCaptures = true});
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
        "A mapping of names to tensors, such as a state dict, gets one ticket for all.\n\n"
        "The tensor was made with `shareable=True`, or else lies in Tensorhold's GPU pool and needs\n"
        "`expose_neighbours`: importers can then read and write all that is in its pages. The memory is kept until\n"
        "the ticket has been opened `importers` times, and then until all have let go or died.");
    module.def("open_shared", &openAny, "ticket"_a, "timeout"_a = 60.0, nb::kw_only(), "device"_a = nb::none(),
        "Maps the tensor of a ticket, whose maker must be alive. The result outlives that process.\n\n"
        "The ticket of a mapping gives a dict, all of whose memory is kept until its last tensor is dropped. GPU\n"
        "tensors are on their own GPU, or else on `device`, which must be a peer of that.");
    module.def("_open_message", &openMessage, "ticket"_a, "device"_a.none());
    module.def("_count_round_trips", &detail::countRoundTrips);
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
