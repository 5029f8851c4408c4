#pragma once

#include "tensorhold/tensor/tensorView.h"

#include <cstddef>
#include <new>

namespace tensorhold
{

//! One thread's spare memory for view objects, in slots of one size. A slot may be freed by any thread, and joins that
//! thread's list. Constant-initialised and trivially destructible, so that it needs no guard and works until the thread
//! is gone.
class ViewCache
{
public:
    static constexpr std::size_t kSlotSize = sizeof(TensorView);

    [[nodiscard]] void* allocate()
    {
        auto* const slot = mHead;
        if (slot == nullptr) [[unlikely]]
        {
            return ::operator new(kSlotSize);
        }
        mHead = slot->next;
        ++mRoom;
        return slot;
    }

    void free(void* slot) noexcept
    {
        if (mRoom == 0) [[unlikely]]
        {
            freeWithoutRoom(slot);
            return;
        }
        mHead = new (slot) SpareSlot{mHead};
        --mRoom;
    }

private:
    struct SpareSlot
    {
        SpareSlot* next;
    };

    //! Gives the slot to the heap. A thread's first call makes room, and arranges for `close` at its exit.
    void freeWithoutRoom(void* slot) noexcept;
    //! Views that are dropped afterwards, by other destructors, go straight to the heap.
    void close() noexcept;

    SpareSlot* mHead{};
    std::size_t mRoom{};
    bool mWasOpened{};
};

// The default TLS model, because initial-exec can make `dlopen` of the library fail.
extern constinit thread_local ViewCache threadViewCache;

//! A view whose object comes from the thread's ViewCache. The public classes keep the ordinary `new`.
//! The hottest callers are flattened, which turns the set-up of its virtual bases into a few constant stores.
template <typename View>
class Recycled final : public View
{
public:
    using View::View;

    static void* operator new(std::size_t /*size*/)
    {
        static_assert(sizeof(Recycled) <= ViewCache::kSlotSize);
        return threadViewCache.allocate();
    }

    static void operator delete(void* slot) noexcept
    {
        threadViewCache.free(slot);
    }
};

} // namespace tensorhold
