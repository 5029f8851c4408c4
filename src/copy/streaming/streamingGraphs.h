#pragma once

#include "copy/streaming/packedRing.h"
#include "lifetime/useSet.h"

namespace tensorhold::streaming
{

struct Slot;

//! The graphs that have captured a streamer's calls, and still exist. Not thread-safe.
class StreamingGraphs
{
public:
    //! What one capture has queued so far. A replay finds the slots and the ring in any state, so it starts from none.
    struct Capture
    {
        struct SlotState
        {
            std::optional<std::size_t> occupant;
            OrderPoint lastUse;
        };

        explicit Capture(Timeline const& timeline)
            : lifetime{timeline.getGraph()}
            , use{timeline.mark(), timeline.getKey()}
            , ring{timeline.getDevice()}
        {
        }

        std::shared_ptr<GraphLifetime const> lifetime;
        Use use;
        PackedRing ring;
        std::map<Slot const*, SlotState> slots;
    };

    //! Null if this is the first call in the capture of that timeline.
    [[nodiscard]] Capture* find(Timeline const& timeline) noexcept
    {
        auto const found = std::ranges::find(mCaptures, timeline.getGraph(), &Capture::lifetime);
        return found != mCaptures.end() ? &*found : nullptr;
    }

    Capture& add(Timeline const& timeline)
    {
        return mCaptures.emplace_back(timeline);
    }

    //! Forgets those that are gone, and tells whether any is left.
    [[nodiscard]] bool exist()
    {
        mCaptures.remove_if([](Capture const& capture) { return capture.lifetime->isGone(); });
        return !mCaptures.empty();
    }

    [[nodiscard]] UseSet listUses() const
    {
        UseSet uses;
        std::ranges::for_each(mCaptures, [&uses](Capture const& capture) { uses.add(capture.use); });
        return uses;
    }

private:
    std::list<Capture> mCaptures;
};

} // namespace tensorhold::streaming
