// The rest of sleep is in memory/, which has no kernels and so cannot name the backup that it uses.

#include "copy/backup/packedBackup.h"

namespace tensorhold
{
namespace
{

std::unique_ptr<Backup> makePackedBackup(int device, detail::TagId tag)
{
    return std::make_unique<PackedBackup>(device, tag);
}

} // namespace

std::size_t sleepTag(std::string_view name, SleepContents contents, TransferOptions const& options)
{
    return sleepTagTo(name, contents == SleepContents::kKEEP ? makePackedBackup : BackingStore{}, options);
}

void swapTags(std::string_view toSleep, std::string_view toWake, TransferOptions const& options)
{
    swapTagsThrough(toSleep, toWake, makePackedBackup, options);
}

} // namespace tensorhold
