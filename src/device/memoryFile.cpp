#include "device/memoryFile.h"

#include "core/fail.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace tensorhold
{

void checkSystem(bool succeeded, char const* name, std::size_t size)
{
    if (succeeded)
    {
        return;
    }
    auto const code = errno;
    auto const text = formatText("{} of {} bytes: {}", name, size, std::generic_category().message(code));
    if (code == ENOMEM || code == ENOSPC)
    {
        throw OutOfMemory{text};
    }
    throw Error{text};
}

void growMemoryFile(int file, std::size_t size)
{
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
    {
        fail(
            "host pages of {} bytes pass the limit of {} bytes on file sizes; raise `ulimit -f`", size, limit.rlim_cur);
    }
    checkSystem(ftruncate(file, static_cast<off_t>(size)) == 0, "ftruncate", size);
}

} // namespace tensorhold
