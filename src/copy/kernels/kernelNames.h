#pragma once

#include "copy/kernels/arguments.h"
#include "copy/kernels/fingerprint.h"
#include "copy/kernels/pack.h"
#include "copy/kernels/unpack.h"

#include <array>
#include <tuple>

namespace tensorhold::kernels
{

//! The entry points of kernels.cu, and their arguments in the same order.
inline constexpr std::array kNames{"tensorholdCopy", "tensorholdFill", "tensorholdConvert", "tensorholdTranspose",
    "tensorholdTransposeUnaligned", "tensorholdCopyFewBlocks", "tensorholdCopyManyBlocks", "tensorholdPack",
    "tensorholdUnpack", "tensorholdFingerprint"};
using AllArguments
    = std::tuple<WordArguments, FillArguments, ConvertArguments, TransposeArguments<true>, TransposeArguments<false>,
        FewBlockArguments, ManyBlockArguments, PackArguments, UnpackArguments, FingerprintArguments>;

template <typename Arguments, std::size_t kFrom = 0>
[[nodiscard]] constexpr std::size_t indexOf() noexcept
{
    if constexpr (std::is_same_v<Arguments, std::tuple_element_t<kFrom, AllArguments>>)
    {
        return kFrom;
    }
    else
    {
        return indexOf<Arguments, kFrom + 1>();
    }
}

} // namespace tensorhold::kernels
