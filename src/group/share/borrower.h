#pragma once

#include "group/channel.h"
#include "memory/runtime/lentPage.h"

namespace tensorhold::detail::sharing
{

//! The exporter's end of the channel on which it recalls pages from one importer. Thread-safe.
class RemoteBorrower final : public pool::PageBorrower
{
public:
    explicit RemoteBorrower(Descriptor socket) noexcept
        : mChannel{std::move(socket)}
    {
    }

    //! Hangs up on an importer that does not answer in time. That recalls all its pages at once, so a stopped importer
    //! is waited for only once, and gives them back as soon as it runs again.
    void recall(std::uint64_t serial) noexcept override;

private:
    //! True also if the importer has ended.
    [[nodiscard]] bool isAnsweredInTime(std::uint64_t serial);

    std::mutex mMutex;
    Channel mChannel;
    bool mHasHungUp{};
};

} // namespace tensorhold::detail::sharing
