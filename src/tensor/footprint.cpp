#include "tensor/footprint.h"

#include "core/fail.h"
#include "core/shapeText.h"

namespace tensorhold
{

Footprint::Footprint(char const* operation, TensorRef const& view, SparseMemory const& memory)
    : mPageBits{8 * memory.getPageBytes()}
{
    auto const elementBits = common::getDTypeSizeInBits(view.type);
    auto const first = 8 * (toAddress(view.data) - toAddress(memory.data()));
    std::size_t below = 0;
    std::size_t reach = elementBits;
    for (int axis = 0; axis < view.shape.nbDims; ++axis)
    {
        if (auto const extent = static_cast<std::size_t>(view.shape.d[axis]); extent != 1)
        {
            auto const stride = static_cast<std::size_t>(std::abs(view.strides.d[axis])) * elementBits;
            mAxes.push_back({stride, extent});
            below += view.strides.d[axis] < 0 ? (extent - 1) * stride : 0;
            reach += (extent - 1) * stride;
        }
    }
    if (below > first || first - below + reach > 8 * memory.getBytes())
    {
        fail("{}: a view of shape {} and strides {} from byte {} passes an end of its sparse tensor of {} bytes",
            operation, formatShape(view.shape), formatShape(view.strides), first / 8, memory.getBytes());
    }
    mRun = {first - below, first - below + elementBits};
    mEnd = mRun.begin + reach;
    std::ranges::sort(mAxes, {}, &Axis::stride);
    for (; !mAxes.empty() && mAxes.front().stride <= mRun.size(); mAxes.erase(mAxes.begin()))
    {
        mRun.end += (mAxes.front().extent - 1) * mAxes.front().stride;
    }
}

std::vector<Range> Footprint::listRuns(std::size_t widestGap) const
{
    std::vector<Range> runs{mRun};
    for (auto const [stride, extent] : mAxes)
    {
        // The runs stand for the first `done` indices of the axis. Adding a shifted copy of them doubles that number.
        for (std::size_t done = 1; done < extent; done = std::min(2 * done, extent))
        {
            auto const shift = std::min(done, extent - done) * stride;
            auto const count = std::ssize(runs);
            for (std::ptrdiff_t index = 0; index < count; ++index)
            {
                runs.push_back({runs[index].begin + shift, runs[index].end + shift});
            }
            std::ranges::inplace_merge(runs, runs.begin() + count, {}, &Range::begin);
            std::size_t last = 0;
            for (auto const run : runs)
            {
                if (run.begin <= runs[last].end + widestGap)
                {
                    runs[last].end = std::max(runs[last].end, run.end);
                }
                else
                {
                    runs[++last] = run;
                }
            }
            runs.resize(last + 1);
        }
    }
    return runs;
}

std::vector<ByteRange> Footprint::listTouched() const
{
    // A gap that is narrower than a page cannot hold one, so closing it adds no page.
    std::vector<ByteRange> ranges;
    for (auto const run : listRuns(mPageBits - 1))
    {
        ranges.push_back({run.begin / 8, (run.end + 7) / 8 - run.begin / 8});
    }
    return ranges;
}

std::vector<ByteRange> Footprint::listFilled() const
{
    // At most two runs touch: the last of one row and the first of the next. So runs below half a page fill none,
    // except that the highest may fill what the memory has of its last page.
    bool const areShort = 2 * mRun.size() < mPageBits;
    std::vector<ByteRange> ranges;
    for (auto const run : areShort ? std::vector<Range>{{mEnd - mRun.size(), mEnd}} : listRuns(0))
    {
        if (auto const begin = (run.begin + 7) / 8; begin < run.end / 8)
        {
            ranges.push_back({begin, run.end / 8 - begin});
        }
    }
    return ranges;
}

} // namespace tensorhold
