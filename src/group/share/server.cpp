#include "group/share/server.h"

#include "group/share/borrower.h"
#include "tensorhold/core/log.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <thread>
#include <utility>

namespace tensorhold::detail::sharing
{

Server& Server::instance()
{
    // A forked child has the parent's server without its thread, and makes its own.
    static std::atomic<Server*> current;
    auto* known = current.load();
    if (known != nullptr && !known->mFork.isInherited())
    {
        return *known;
    }
    std::unique_ptr<Server> made{new Server};
    if (!current.compare_exchange_strong(known, made.get()))
    {
        return *known;
    }
    auto* const server = made.release();
    std::thread{[server] { server->serve(); }}.detach();
    std::thread{[server] { server->dropRetired(); }}.detach();
    std::atexit(
        []
        {
            if (auto const& last = *current.load(); !last.mFork.isInherited())
            {
                last.mListener.unlinkName();
            }
        });
    return *server;
}

Ticket Server::makeTicket() const
{
    Ticket ticket;
    clear(ticket);
    ticket.version = kProtocolVersion;
    ticket.exporter = mListener.getEndpoint();
    ticket.offer = makeToken();
    return ticket;
}

Ticket Server::offer(Export tensor, int importers)
{
    auto const ticket = makeTicket();
    std::shared_ptr<Export const> const shared{new Export{std::move(tensor)},
        [this, name = ticket.offer](Export const* ended)
        {
            delete ended;
            std::scoped_lock const lock{mMutex};
            mOffers.erase(name);
        }};
    std::scoped_lock const lock{mMutex};
    mOffers.emplace(ticket.offer, Offer{shared, shared, importers});
    return ticket;
}

void Server::lend(Ticket const& ticket, std::function<Export()> describe)
{
    std::scoped_lock const lock{mMutex};
    mOffers[ticket.offer].describe = std::move(describe);
}

bool Server::revoke(Ticket const& ticket)
{
    if (ticket.exporter.name.get() != mListener.getEndpoint().name.get())
    {
        fail("revokeTicket: the ticket is another process's");
    }
    std::unique_lock lock{mMutex};
    auto const offer = mOffers.extract(ticket.offer);
    lock.unlock();
    return !offer.empty();
}

std::size_t Server::revokeAll()
{
    std::unique_lock lock{mMutex};
    auto const offers = std::exchange(mOffers, {});
    lock.unlock();
    return std::ranges::count_if(offers, [](auto const& entry) { return entry.second.awaiting != nullptr; });
}

std::shared_ptr<Export const> Server::find(Token const& tensor)
{
    std::scoped_lock const lock{mMutex};
    auto const found = mOffers.find(tensor);
    if (found == mOffers.end())
    {
        return nullptr;
    }
    auto const& offer = found->second;
    return offer.describe ? std::make_shared<Export const>(offer.describe()) : offer.tensor.lock();
}

void Server::countImporter(Token const& tensor)
{
    std::unique_lock lock{mMutex};
    if (auto const found = mOffers.find(tensor); found != mOffers.end() && --found->second.importers <= 0)
    {
        auto awaited = std::move(found->second.awaiting);
        lock.unlock();
        retire(std::move(awaited));
    }
}

void Server::retire(std::shared_ptr<Export const> tensor)
{
    std::scoped_lock const lock{mMutex};
    mRetired.push_back(std::move(tensor));
    mHasRetired.notify_one();
}

void Server::dropRetired()
{
    for (;;)
    {
        std::unique_lock lock{mMutex};
        mHasRetired.wait(lock, [this] { return !mRetired.empty(); });
        auto const retired = std::exchange(mRetired, {});
        lock.unlock();
    }
}

void Server::serve()
{
    std::list<Importer> importers;
    auto const attend = [this](Importer& importer)
    {
        auto message = importer.channel.receive();
        while (message && answer(importer, *message))
        {
            message = importer.channel.receive();
        }
        if (!message && !importer.channel.isClosed())
        {
            return true;
        }
        for (auto& [lease, tensor] : importer.leases)
        {
            retire(std::move(tensor));
        }
        return false;
    };
    for (bool wasWell = true;;)
    {
        try
        {
            importers.remove_if([&](Importer& importer) { return !attend(importer); });
            while (auto caller = mListener.admit())
            {
                importers.push_back({std::move(caller->channel)});
            }
            auto polls = mListener.getPolls();
            for (auto const& importer : importers)
            {
                polls.push_back(importer.channel.getPoll());
            }
            waitAlertlyFor(polls);
            wasWell = true;
        }
        catch (std::exception const& error)
        {
            // The cause may pass, as when the process has run out of descriptors, so log it once and try again.
            if (std::exchange(wasWell, false))
            {
                logMessage(LogLevel::kERROR, formatText("sharing tensors: {}", error.what()));
            }
            std::this_thread::sleep_for(std::chrono::milliseconds{10});
        }
    }
}

bool Server::answer(Importer& importer, Message& message)
{
    if (message.bytes.size() != sizeof(LeaseRequest))
    {
        return false;
    }
    auto const request = unpack<LeaseRequest>(message.bytes);
    if (request.kind == LeaseRequest::Kind::kCOUNT)
    {
        countImporter(request.offer);
        return true;
    }
    auto& tensor = importer.leases[request.lease];
    if (request.kind == LeaseRequest::Kind::kRELEASE)
    {
        retire(std::move(tensor));
        importer.leases.erase(request.lease);
        return true;
    }
    try
    {
        if (!tensor)
        {
            tensor = find(request.offer);
        }
        if (!tensor)
        {
            fail("the ticket is spent or revoked; each importer needs its own, or a ticket made for several");
        }
        reply(importer, request, *tensor, message);
    }
    catch (Error const& error)
    {
        LeaseReply refusal{request.lease, 0, {}};
        refusal.error.set(error.what());
        static_cast<void>(importer.channel.send(pack(refusal)));
    }
    return true;
}

void Server::reply(Importer& importer, LeaseRequest const& request, Export const& offered, Message& message)
{
    auto bytes = pack(LeaseReply{request.lease, offered.manifest.size(), {}});
    std::vector<Descriptor> pages;
    if (request.kind == LeaseRequest::Kind::kDESCRIBE)
    {
        bytes.append(offered.manifest, std::min<std::size_t>(request.offset, offered.manifest.size()),
            Channel::kMostBytes - bytes.size());
    }
    else if (request.kind == LeaseRequest::Kind::kBORROW)
    {
        if (message.descriptors.empty())
        {
            fail("the exporting process is at its limit on open files; raise its `ulimit -n`");
        }
        importer.borrower = std::make_shared<RemoteBorrower>(std::move(message.descriptors.front()));
    }
    for (auto const index : std::span{request.pages}.first(std::min(request.pageCount, request.pages.size())))
    {
        if (index >= offered.pages.size())
        {
            fail("the ticket has {} pages, and none with the index {}", offered.pages.size(), index);
        }
        auto const& page = offered.pages[index];
        if (page.lent && importer.borrower)
        {
            page.lent->addBorrower(importer.borrower);
        }
        pages.push_back(page.exportPage());
    }
    static_cast<void>(importer.channel.send(bytes, pages));
}

} // namespace tensorhold::detail::sharing
