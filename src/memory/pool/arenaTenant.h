#pragma once

#include "core/range.h"
#include "memory/runtime/sizeClass.h"
#include "memory/runtime/tagTable.h"

#include <vector>

namespace tensorhold::detail::pool
{

//! Memory that has an owner: a live block, or a run of a Reservation's committed pages.
struct LiveRange
{
    Range addresses;
    std::size_t bytes{}; //!< What was asked for.
    TagId tag{};
    SizeClass sizeClass{};
    bool isBlock{};
    bool isAsleep{};
};

//! What a pool knows of a Reservation, which lives in a later layer. Called under the pool's lock.
class ArenaTenant
{
public:
    ArenaTenant() = default;
    ArenaTenant(ArenaTenant const&) = delete;
    ArenaTenant& operator=(ArenaTenant const&) = delete;
    virtual ~ArenaTenant() = default;

    //! In address order.
    [[nodiscard]] virtual std::vector<LiveRange> listCommitted() const = 0;

    [[nodiscard]] virtual bool isCommitted(Range range) const = 0;

    //! True once its user has gone. The pool erases the arena when the last page has left it.
    [[nodiscard]] virtual bool isAbandoned() const noexcept = 0;

    virtual void validate() const = 0;
};

} // namespace tensorhold::detail::pool
