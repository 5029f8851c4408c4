#pragma once

#include "tensorhold/core/types.h"
#include "tensorhold/detail/core/export.h"

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace tensorhold
{

class IBuffer;

namespace detail
{

[[noreturn]] TENSORHOLD_API void failNullParent(char const* operation);

//! A smart pointer to a const `T`, or to a const object derived from it.
template <typename Pointer, typename T>
concept PointerToConst
    = std::is_const_v<PointerElementType<Pointer>> && std::is_convertible_v<Pointer, std::shared_ptr<T const>>;

//! For callers that hand out only const access to the result.
struct IgnoreConst
{
};

} // namespace detail

//! The buffer or tensor that a view is taken of, as an argument. Pass what converts to `std::shared_ptr<T>`: an lvalue
//! is shared and an rvalue is consumed. Unlike a `shared_ptr` parameter, it lets a view be made with one atomic
//! operation, whichever class the pointer names.
template <typename T>
class ViewParent
{
public:
    ViewParent() = default;

    // NOLINTBEGIN(bugprone-forwarding-reference-overload): the constraint rules out a ViewParent.
    template <std::convertible_to<std::shared_ptr<T>> Pointer>
    ViewParent(Pointer&& pointer)
        : ViewParent{detail::IgnoreConst{}, std::forward<Pointer>(pointer)}
    {
    }

    // NOLINTEND(bugprone-forwarding-reference-overload)

    template <typename Pointer>
    ViewParent(detail::IgnoreConst /*unused*/, Pointer&& pointer)
    {
        if constexpr (std::is_lvalue_reference_v<Pointer> && requires { pointer.use_count(); })
        {
            mTarget = const_cast<T*>(static_cast<T const*>(pointer.get()));
            // A view of a view shares the root instead, and the caller's pointer keeps this one alive meanwhile.
            if (mTarget != nullptr && mTarget->mAsView == nullptr)
            {
                mOwner = std::shared_ptr<IBuffer>{pointer, mTarget};
            }
        }
        else
        {
            std::shared_ptr<T const> owner = std::forward<Pointer>(pointer);
            mTarget = const_cast<T*>(owner.get());
            mOwner = std::shared_ptr<IBuffer>{std::move(owner), mTarget};
        }
    }

    template <std::derived_from<T> Derived>
    ViewParent(ViewParent<Derived>&& other) noexcept
        : mTarget{other.mTarget}
        , mOwner{std::move(other.mOwner)}
    {
    }

    //! Throws Error, naming `operation`, if the pointer was null.
    T const& get(char const* operation) const
    {
        if (mTarget == nullptr) [[unlikely]]
        {
            detail::failNullParent(operation);
        }
        return *mTarget;
    }

private:
    template <typename>
    friend class ViewParent;
    friend class BufferView;
    friend class TensorView;

    T* mTarget{};
    std::shared_ptr<IBuffer> mOwner; //!< May be null if the target is a view.
};

} // namespace tensorhold
