#include "tensor/recycled.h"

#include <utility>

namespace tensorhold
{
namespace
{

#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kMaxSpareBlocks = 0; // Reuse would hide the use of a dropped view.
#else
constexpr std::size_t kMaxSpareBlocks = 256;
#endif

} // namespace

constinit thread_local ViewCache threadViewCache;

bool ViewCache::open() noexcept
{
    if (std::exchange(mWasOpened, true))
    {
        return false;
    }

    struct Closer
    {
        ~Closer()
        {
            threadViewCache.close();
        }
    };

    thread_local Closer const closer;
    mRoom = kMaxSpareBlocks;
    return mRoom != 0;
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
