#include "memory/residency/queuedWakes.h"

#include "memory/residency/keptBackups.h"
#include "memory/runtime/pressure.h"

#include <list>
#include <mutex>

namespace tensorhold
{
namespace
{

//! Invariant: each listed wake counts in gSleepingTags.
class QueuedWakes
{
public:
    static QueuedWakes& get()
    {
        static auto& wakes = *[]
        {
            Pressure::add(Pressure::Stage::kFREED,
                [](Shortage const& shortage)
                {
                    bool const canHelp = shortage.memory == MemoryType::kGPU || shortage.memory == MemoryType::kPINNED;
                    return canHelp && get().finish(std::nullopt);
                });
            return new QueuedWakes;
        }();
        return wakes;
    }

    void add(QueuedWake wake)
    {
        std::scoped_lock const guard{mMutex};
        mWakes.push_back(std::move(wake));
        ++detail::gSleepingTags;
    }

    //! Without `tag`, those of all tags.
    Fences listFences(std::optional<detail::TagId> tag)
    {
        Fences fences;
        std::scoped_lock const guard{mMutex};
        for (auto const& wake : mWakes)
        {
            if (wake.tag == tag.value_or(wake.tag))
            {
                fences.insert(fences.end(), wake.fences.begin(), wake.fences.end());
            }
        }
        return fences;
    }

    //! Waits for those that listFences names. True if any wake has ended.
    bool finish(std::optional<detail::TagId> tag)
    {
        std::ranges::for_each(listFences(tag), &Fence::synchronize);
        // Under the lock, so that a sleep finds each backup either here or among the kept ones.
        std::scoped_lock const guard{mMutex};
        auto const before = mWakes.size();
        for (auto next = mWakes.begin(); next != mWakes.end();)
        {
            if (auto const each = next++; std::ranges::all_of(each->fences, &Fence::hasPassed))
            {
                auto wake = std::move(*each);
                mWakes.erase(each);
                --detail::gSleepingTags;
                std::exchange(wake.restore, nullptr)->finish();
                keepBackup(wake.tag, wake.device, std::move(wake.backup));
            }
        }
        return mWakes.size() != before;
    }

private:
    std::mutex mMutex;
    std::list<QueuedWake> mWakes;
};

} // namespace

void addQueuedWake(QueuedWake wake)
{
    QueuedWakes::get().add(std::move(wake));
}

Fences listQueuedWakeFences(detail::TagId tag)
{
    return QueuedWakes::get().listFences(tag);
}

void finishQueuedWakes(std::optional<detail::TagId> tag)
{
    QueuedWakes::get().finish(tag);
}

} // namespace tensorhold
