#pragma once

#include "core/forkWatch.h"
#include "group/share/protocol.h"
#include "memory/runtime/lentPage.h"
#include "tensorhold/memory/devicePool.h"

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

namespace tensorhold::detail::sharing
{

//! The tensors of a ticket, as they are offered to importers. It keeps their memory alive.
struct Export
{
    struct OfferedPage
    {
        std::function<Descriptor()> exportPage;
        std::shared_ptr<pool::LentPage> lent; //!< Null outside a pool.
    };

    std::shared_ptr<void const> owner; //!< First, so that it is dropped last, when its pages are no longer held.
    std::vector<DevicePool::Hold> holds;
    std::vector<OfferedPage> pages; //!< In the manifest's order.
    std::string manifest;
};

//! Answers importers, from the first export to the end of the process. A second thread drops what they let go of, since
//! an owner's end may wait for the GPU or for Python.
class Server
{
public:
    [[nodiscard]] static Server& instance();

    [[nodiscard]] Ticket offer(Export tensor, int importers);
    //! A ticket that nothing answers yet.
    [[nodiscard]] Ticket makeTicket() const;
    //! Answers `ticket` until it is revoked, and calls `describe` anew for each importer. No such call outlasts a
    //! revocation.
    void lend(Ticket const& ticket, std::function<Export()> describe);
    bool revoke(Ticket const& ticket);
    std::size_t revokeAll();

private:
    struct Offer
    {
        std::shared_ptr<Export const> awaiting; //!< Null once enough importers have come.
        std::weak_ptr<Export const> tensor;
        int importers;
        std::function<Export()> describe{}; //!< A loan has only this.
    };

    struct Importer
    {
        Channel channel;
        std::map<std::uint64_t, std::shared_ptr<Export const>> leases{};
        std::shared_ptr<pool::PageBorrower> borrower{}; //!< Null until it asks to keep pages mapped.
    };

    Server() = default;

    [[noreturn]] void serve();
    [[noreturn]] void dropRetired();
    void retire(std::shared_ptr<Export const> tensor);
    //! False if the importer is to be hung up on.
    [[nodiscard]] bool answer(Importer& importer, Message& message);
    //! Throws Error instead of sending a reply that names one.
    static void reply(Importer& importer, LeaseRequest const& request, Export const& offered, Message& message);
    [[nodiscard]] std::shared_ptr<Export const> find(Token const& tensor);
    void countImporter(Token const& tensor);

    ForkWatch mFork;
    Listener mListener;
    std::mutex mMutex; //!< Guards the two below. No tensor's owner is dropped under it.
    std::map<Token, Offer> mOffers;
    std::vector<std::shared_ptr<Export const>> mRetired;
    std::condition_variable mHasRetired;
};

} // namespace tensorhold::detail::sharing
