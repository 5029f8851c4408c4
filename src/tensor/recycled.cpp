#include "tensor/recycled.h"

#include <utility>

namespace tensorhold
{
namespace
{

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMaxSpareSlots = 0; // Reuse would hide the use of a dropped view.
#else
constexpr std::size_t kMaxSpareSlots = 256;
#endif

} // namespace

constinit thread_local ViewCache threadViewCache;

void ViewCache::freeWithoutRoom(void* slot) noexcept
{
    ::operator delete(slot);
    if (std::exchange(mWasOpened, true))
    {
        return;
    }

    struct Closer
    {
        ~Closer()
        {
            threadViewCache.close();
        }
    };

    thread_local Closer const closer;
    mRoom = kMaxSpareSlots;
}

void ViewCache::close() noexcept
{
    mRoom = 0;
    while (mHead != nullptr)
    {
        ::operator delete(std::exchange(mHead, mHead->next));
    }
}

} // namespace tensorhold
