#pragma once

#include "group/share/manifest.h"
#include "group/share/server.h"
#include "tensorhold/group/share.h"
#include "tensorhold/memory/devicePool.h"

namespace tensorhold::detail::sharing
{

struct ShareableMemory;

//! Finds and holds the pages under the tensors of one ticket.
class ExportBuilder
{
public:
    explicit ExportBuilder(bool exposeNeighbours) noexcept
        : mExposeNeighbours{exposeNeighbours}
    {
    }

    //! Throws Error if the tensor cannot be shared.
    void add(SharedEntry const& entry);

    //! The GPUs that the tensors are on.
    [[nodiscard]] std::vector<int> listDevices() const;

    [[nodiscard]] Export finish(std::shared_ptr<void const> owner) &&;

private:
    struct FoundPage
    {
        std::uint64_t bytes;
        Export::OfferedPage offered;
    };

    // These return the index of the stretch.
    [[nodiscard]] std::size_t addPages(TensorRef const& tensor);
    [[nodiscard]] std::size_t addShareable(ShareableMemory const& shareable, std::span<std::byte const> span);
    [[nodiscard]] std::size_t addPooled(DevicePool& pool, std::span<std::byte const> span);
    [[nodiscard]] std::size_t addStretch(int device, bool isPooled, std::uint64_t begin, std::uint64_t bytes);

    [[nodiscard]] Manifest::Place placeOf(int device);

    bool mExposeNeighbours;
    Manifest mManifest;
    std::vector<DevicePool::Hold> mHolds;
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> mStretches; //!< By begin and size.
    std::map<std::pair<std::uint64_t, std::uint64_t>, FoundPage> mPages;       //!< By stretch and offset.
    std::map<int, Uuid> mGpus;
    std::map<int, std::shared_ptr<PageSource const>> mSources;
};

} // namespace tensorhold::detail::sharing
