#pragma once

#include "tensorhold/device/cudaStream.h"
#include "tensorhold/tensor/importedTensor.h"

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

//! \file
//! Tensors, given to other processes of the same user and host without a copy. Thread-safe.

namespace tensorhold
{

//! What a ticket gives away, and to how many importers.
struct ShareOptions
{
    //! Needed for a block of a DevicePool: importers can read and write whatever else lies in its pages, now or later.
    bool exposeNeighbours{};
    //! The memory is kept until the ticket has been opened this often, and then until all have let go or died.
    int importers = 1;
    bool isReadOnly{}; //!< Passed on to importers, and not enforced.
    //! The host waits for the work queued on this stream. If absent, for all work on the tensor's GPU.
    std::optional<StreamRef> stream{};
};

//! How long an importer waits for the exporter, and where it gets the tensors.
struct OpenOptions
{
    std::chrono::milliseconds timeout = std::chrono::seconds{60};
    //! The device that GPU tensors are reported on. It must have a path to their GPU, which is the default.
    std::optional<int> device{};
    //! Promises that every graph capture of the process is known to the library, as by a CaptureGuard. Dropping the
    //! import then waits for the GPU in a quicker way, which would ruin an unknown capture.
    bool knowsAllCaptures{};
};

//! One tensor of a map.
struct SharedEntry
{
    std::string name;
    TensorRef ref;
    bool isReadOnly{};
};

//! Names and tensors, in the order in which they were shared.
using ImportedTensors = std::vector<std::pair<std::string, ImportedTensor>>;

//! Returns a ticket: secret bytes with which openShared maps the tensor, while this process lives. The memory must be
//! from a ShareableAllocator or a GPU's DevicePool. `owner` keeps it, and is dropped on a thread of the library's.
[[nodiscard]] TENSORHOLD_API std::string shareTensor(
    TensorRef const& tensor, std::shared_ptr<void const> owner, ShareOptions const& options = {});
[[nodiscard]] TENSORHOLD_API std::string shareTensor(
    ITensor::SharedPtr const& tensor, ShareOptions const& options = {});

//! One ticket for all the tensors, which openSharedTensors opens. They may lie on several GPUs and the host.
[[nodiscard]] TENSORHOLD_API std::string shareTensors(
    std::span<SharedEntry const> tensors, std::shared_ptr<void const> owner, ShareOptions const& options = {});
[[nodiscard]] TENSORHOLD_API std::string shareTensors(
    ITensor::TensorMap const& tensors, ShareOptions const& options = {});

//! Refuses further importers, and stops keeping the memory for them. False if the ticket was of no use already.
TENSORHOLD_API bool revokeTicket(std::string_view ticket);
//! Revokes every ticket of this process, and returns how many still awaited an importer. Open tensors stay valid.
TENSORHOLD_API std::size_t revokeAllTickets();

//! The result stays valid even if the exporter ends. Dropping it waits for this process's work on the GPUs that can
//! reach it, and not for the exporter. Throws Error if the ticket is spent, or if the exporter is gone or silent for
//! `timeout`.
[[nodiscard]] TENSORHOLD_API ImportedTensor openShared(
    std::string_view ticket, std::chrono::milliseconds timeout = std::chrono::seconds{60});
[[nodiscard]] TENSORHOLD_API ImportedTensor openShared(std::string_view ticket, OpenOptions const& options);

//! The same for a ticket of shareTensors. The tensors have one owner, so the exporter keeps all until the last is gone.
[[nodiscard]] TENSORHOLD_API ImportedTensors openSharedTensors(
    std::string_view ticket, OpenOptions const& options = {});

//! Counts as an importer who has opened the ticket and let go, without mapping anything.
TENSORHOLD_API void declineTicket(
    std::string_view ticket, std::chrono::milliseconds timeout = std::chrono::seconds{60});

namespace detail
{

//! True if the ticket is from shareTensors.
[[nodiscard]] TENSORHOLD_API bool isTicketOfMap(std::string_view ticket);

//! How often this process has waited for an exporter's reply.
[[nodiscard]] TENSORHOLD_API std::uint64_t countRoundTrips() noexcept;

//! Lends a tensor, with its neighbours, to any number of importers. It keeps no memory itself, so it must end before
//! the tensor is freed; each importer keeps the pages that it has opened. It orders no work.
class TENSORHOLD_API Loan
{
public:
    explicit Loan(TensorRef const& tensor);

    //! Always the same bytes. They can be opened until the loan ends or they are revoked, which this call undoes.
    [[nodiscard]] std::string offer() const;

private:
    struct State;
    std::shared_ptr<State const> mState;
};

} // namespace detail
} // namespace tensorhold
