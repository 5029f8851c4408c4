#pragma once

#include "core/range.h"
#include "tensorhold/memory/sparseMemory.h"
#include "tensorhold/tensor/tensorRef.h"

#include <vector>

namespace tensorhold
{

//! Where the elements of a view lie in sparse memory: one run of adjacent elements, repeated along axes. Its lists take
//! time and space by the memory's pages at most, however many elements the view has.
class Footprint
{
public:
    //! `view` is valid and has elements. Throws Error, naming `operation`, unless all of them lie in `memory`.
    Footprint(char const* operation, TensorRef const& view, SparseMemory const& memory);

    //! Ranges that touch exactly the pages that hold an element.
    [[nodiscard]] std::vector<ByteRange> listTouched() const;

    //! Ranges that hold nothing but elements. They cover every page that the view fills, unless the view fills it only
    //! by interleaving its axes, which no slice or permutation does.
    [[nodiscard]] std::vector<ByteRange> listFilled() const;

private:
    struct Axis
    {
        std::size_t stride;
        std::size_t extent;
    };

    //! The repetitions of the run in order, with those that are at most `widestGap` apart joined.
    [[nodiscard]] std::vector<Range> listRuns(std::size_t widestGap) const;

    // All sizes and offsets count bits, so that packed types need no path of their own.
    std::size_t mPageBits;
    Range mRun;              //!< The lowest one.
    std::size_t mEnd{};      //!< Of the highest one.
    std::vector<Axis> mAxes; //!< By rising stride. Each stride is longer than the run.
};

} // namespace tensorhold
