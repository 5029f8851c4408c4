#pragma once

#include "core/range.h"
#include "tensorhold/memory/sleep.h"
#include "tensorhold/memory/tags.h"

#include <functional>
#include <memory>
#include <span>

namespace tensorhold
{

//! The contents of one GPU's evicted memory, wherever a later layer keeps them. Ranges are in address order, begin and
//! end at multiples of 256 bytes, and no work uses them. Each call is complete on return.
class Backup
{
public:
    Backup() = default;
    Backup(Backup const&) = delete;
    Backup& operator=(Backup const&) = delete;
    virtual ~Backup() = default;

    //! Replaces all that was saved before. After a failure the backup can only be destroyed.
    virtual void save(std::span<Range const> ranges) = 0;

    //! Writes back `ranges`, each of which lies in one that was saved. It can be repeated, also after a failure.
    virtual void restore(std::span<Range const> ranges) = 0;
};

//! Makes an empty backup.
using BackingStore = std::function<std::unique_ptr<Backup>(int device, detail::TagId tag)>;

//! What sleepTag does. The contents are dropped if `store` is empty.
std::size_t sleepTagTo(std::string_view name, BackingStore const& store);

} // namespace tensorhold
