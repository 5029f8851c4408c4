#pragma once

#include "tensorhold/io/checkpoint.h"

#include <limits>

//! \file
//! A save reads any memory and strides, after the work queued on `stream`. It writes temporary files and renames them,
//! so a failure or a crash leaves the earlier checkpoint whole. Of several saves to one path at once, the last to
//! finish remains.

namespace tensorhold
{

//! A tensor to save, with the name that it gets in the file.
struct NamedTensor
{
    std::string name;
    TensorRef tensor;
};

//! What a checkpoint holds beside its tensors, and how it is split into files.
struct SaveOptions : TransferOptions
{
    Metadata metadata{};
    //! Above this much data, the tensors go in their order into shards of at most this, or of one tensor, beside the
    //! index `path + ".index.json"`.
    std::size_t shardBytes = std::numeric_limits<std::size_t>::max();
};

//! Replaces the checkpoint of that path, sharded or not. Returns the file to open: `path`, or its index.
TENSORHOLD_API std::string saveSafetensors(std::span<NamedTensor const> tensors, std::string const& path,
    StreamRef stream = {}, SaveOptions const& options = {});

//! Version 1.0. BF16 is widened to float, and any other type that NumPy lacks is refused.
TENSORHOLD_API void saveNpy(
    TensorRef const& tensor, std::string const& path, StreamRef stream = {}, TransferOptions const& options = {});

namespace detail
{

//! Gives the file at `path` all of `content`, in the way that a save does.
TENSORHOLD_API void replaceFile(std::string const& path, std::string_view content);

} // namespace detail

} // namespace tensorhold
