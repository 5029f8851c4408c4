#pragma once

#include "tensorhold/tensor/tensorView.h"

#include <cstddef>
#include <new>

namespace tensorhold
{

//! One thread's spare memory for view objects. A block may be freed by any thread, and joins that thread's list.
//! Constant-initialised and trivially destructible, so that it needs no guard and works until the thread is gone.
class ViewCache
{
public:
    static constexpr std::size_t kBlockSize = sizeof(TensorView);

    [[nodiscard]] void* allocate()
    {
        auto* const block = mHead;
        if (block == nullptr) [[unlikely]]
        {
            return ::operator new(kBlockSize);
        }
        mHead = block->next;
        ++mRoom;
        return block;
    }

    void free(void* block) noexcept
    {
        if (mRoom == 0) [[unlikely]]
        {
            freeWithoutRoom(block);
            return;
        }
        mHead = new (block) Block{mHead};
        --mRoom;
    }

private:
    struct Block
    {
        Block* next;
    };

    //! Gives the block to the heap. A thread's first call makes room, and arranges for `close` at its exit.
    void freeWithoutRoom(void* block) noexcept;
    //! Views that are dropped afterwards, by other destructors, go straight to the heap.
    void close() noexcept;

    Block* mHead{};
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
        static_assert(sizeof(Recycled) <= ViewCache::kBlockSize);
        return threadViewCache.allocate();
    }

    static void operator delete(void* block) noexcept
    {
        threadViewCache.free(block);
    }
};

} // namespace tensorhold
