#pragma once

#include "tensorhold/core/error.h"

#include <cstddef>
#include <functional>
#include <stop_token>

namespace tensorhold
{

//! A transfer was stopped through its token.
class TENSORHOLD_API Cancelled : public Error
{
public:
    using Error::Error;
};

//! For a call that moves many bytes: a load, a save, a sleep or a wake.
struct TransferOptions
{
    //! Called on the caller's thread with the bytes done and in all: about every 50 ms, and at the end. What it throws
    //! ends the transfer, and is passed on. A load or a save counts stored bytes.
    std::function<void(std::size_t done, std::size_t total)> progress{};
    //! A request to stop makes the call throw Cancelled.
    std::stop_token stop{};
};

} // namespace tensorhold
