#pragma once

#include "tensorhold/io/checkpoint.h"

namespace tensorhold
{

//! A file of any format, whose bytes are read as a Checkpoint's are: on several threads, into any memory. It keeps the
//! file open. Copies are the same file, and are thread-safe. Every Error about the file names it and the cause.
class TENSORHOLD_API RawFile
{
public:
    explicit RawFile(std::string const& path);

    // A move copies, so that no object is ever left unusable.
    RawFile(RawFile const&) = default;
    RawFile& operator=(RawFile const&) = default;

    //! As it was when the file was opened.
    [[nodiscard]] std::size_t getSize() const noexcept;

    //! Follows the work queued on `stream`, and is complete on return. Throws Error if the bytes pass the file's end.
    void read(std::size_t offset, std::size_t bytes, void* destination, StreamRef stream = {},
        LoadOptions const& options = {}) const;

private:
    struct State;

    std::shared_ptr<State const> mState; //!< Never null.
};

} // namespace tensorhold
