#pragma once

#include "core/range.h"

#include <functional>
#include <memory>
#include <span>

namespace tensorhold
{

//! The contents of evicted GPU memory, wherever a later layer keeps them.
class Backup
{
public:
    Backup() = default;
    Backup(Backup const&) = delete;
    Backup& operator=(Backup const&) = delete;
    virtual ~Backup() = default;

    //! Writes back `ranges`, each of which lies in one that was saved. Complete on return.
    virtual void restore(std::span<Range const> ranges) const = 0;
};

//! Saves ranges of a device's memory. They are in address order, and no work uses them.
using BackingStore = std::function<std::unique_ptr<Backup>(int device, std::span<Range const> ranges)>;

} // namespace tensorhold
