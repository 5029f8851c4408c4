#include "memory/residency/paging.h"

#include "core/progress.h"
#include "core/sizeMath.h"
#include "memory/residency/pageIn.h"
#include "memory/residency/pageOut.h"
#include "tensorhold/core/byteSize.h"

#include <deque>

namespace tensorhold
{
namespace
{

bool sharesDevice(SleepingPages const& first, SleepingPages const& second) noexcept
{
    return first.getPool().getDevice() == second.getPool().getDevice();
}

//! What the pages that leave will free for `coming`, and what the page tables of their first backups will take.
SleepingPages::Forecast forecastFor(SleepingPages const& coming, Paging const& paging)
{
    constexpr std::size_t kPageTablesPerGiB = 2 * kMiB;
    SleepingPages::Forecast forecast;
    for (auto const* const leaving : paging.leaving)
    {
        auto const bytes = sharesDevice(*leaving, coming) ? leaving->countRunBytes() - leaving->countMissingBytes() : 0;
        forecast.leavingDevice += bytes;
        forecast.leavingPool += &leaving->getPool() == &coming.getPool() ? bytes : 0;
        forecast.takenOnDevice += tagOf(leaving->getTag()).backupBytes == 0 ? bytes / kGiB * kPageTablesPerGiB : 0;
    }
    return forecast;
}

//! Gives the memory that `out` has evicted to whoever needs it. If nobody does, the pages keep it to the end, so that a
//! failure can always be undone.
void passOnMemory(PageOut const& out, std::deque<PageIn>& ins)
{
    auto& pages = out.getPages();
    if (out.isShortOfRoom())
    {
        pages.releaseEvicted();
        pages.returnToDriver();
        return;
    }
    auto const taker = std::ranges::find_if(
        ins, [&](PageIn const& in) { return !in.isDone() && sharesDevice(in.getPages(), pages); });
    if (taker != ins.end())
    {
        taker->allow(pages.releaseEvicted());
        if (&taker->getPages().getPool() != &pages.getPool())
        {
            pages.returnToDriver();
        }
    }
}

} // namespace

void requireRoomFor(Paging const& paging)
{
    for (auto const* const coming : paging.coming)
    {
        coming->requireRoom(forecastFor(*coming, paging), paging.operation);
    }
}

std::vector<std::unique_ptr<Backup::Restore>> runPaging(Paging const& paging, TransferOptions const& options)
{
    std::size_t totalBytes = 0;
    std::deque<PageIn> ins;
    for (auto* const pages : paging.coming)
    {
        auto const leavingBytes = forecastFor(*pages, paging).leavingDevice;
        auto const surplus = subtractOrZero(pages->countMissingBytes(), leavingBytes);
        auto& in = ins.emplace_back(*pages, surplus + boundPageTables(leavingBytes));
        in.allow(surplus);
        totalBytes += in.countBytesLeft();
    }
    std::deque<PageOut> outs;
    for (auto* const pages : paging.leaving)
    {
        outs.emplace_back(*pages);
        totalBytes += pages->countRunBytes();
    }

    Progress progress{options, totalBytes};
    while (!std::ranges::all_of(outs, &PageOut::isDone))
    {
        for (auto& out : outs)
        {
            progress.add(out.advance());
            passOnMemory(out, ins);
        }
        for (auto& in : ins)
        {
            while (auto const bytes = in.tryAdvance())
            {
                progress.add(bytes);
            }
        }
    }
    while (!std::ranges::all_of(ins, &PageIn::isDone))
    {
        std::ranges::for_each(ins, [&](PageIn& in) { progress.add(in.advance(paging.isPaced)); });
    }
    progress.finish();

    std::vector<std::unique_ptr<Backup::Restore>> restores;
    std::ranges::transform(ins, std::back_inserter(restores), &PageIn::takeRestore);
    return restores;
}

} // namespace tensorhold
