#include "core/forkWatch.h"

#include <pthread.h>

namespace tensorhold
{

ForkWatch::ForkWatch()
{
    [[maybe_unused]] static auto const registered = pthread_atfork(nullptr, nullptr, [] { ++mProcessDepth; });
}

} // namespace tensorhold
