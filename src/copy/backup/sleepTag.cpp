// The rest of sleep is in memory/, which has no kernels and so cannot name the backup that it uses.

#include "copy/backup/packedBackup.h"

namespace tensorhold
{

std::size_t sleepTag(std::string_view name, SleepContents contents)
{
    auto const makeBackup = [](int device, detail::TagId tag) { return std::make_unique<PackedBackup>(device, tag); };
    return sleepTagTo(name, contents == SleepContents::kKEEP ? makeBackup : BackingStore{});
}

} // namespace tensorhold
