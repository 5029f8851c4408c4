#include "core/forkWatch.h"

#include "core/fail.h"

#include <pthread.h>

namespace tensorhold
{

int const ForkWatch::kHandler = pthread_atfork(nullptr, nullptr, [] { ++mProcessDepth; });

void failForked(std::string_view operation)
{
    fail("{}: this process was forked, and that belongs to its parent; start it with exec or the \"spawn\" method "
         "instead",
        operation);
}

} // namespace tensorhold
