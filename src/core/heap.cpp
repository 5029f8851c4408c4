#include "core/heap.h"

#include "core/fail.h"
#include "tensorhold/core/byteSize.h"

#include <new>

namespace tensorhold
{
namespace
{

class OutOfHeap final : public std::bad_alloc
{
public:
    explicit OutOfHeap(std::string const& text)
        : mText{text} // NOLINT(bugprone-throw-keyword-missing): it only holds the text
    {
    }

    [[nodiscard]] char const* what() const noexcept override
    {
        return mText.what();
    }

private:
    Error mText; //!< Unlike a string, it can be copied without throwing.
};

} // namespace

void failOutOfHeap(std::string_view operation, std::size_t bytes)
{
    fail<OutOfHeap>("{}: out of memory for {} bytes ({}) of CPU memory", operation, bytes, formatByteSize(bytes));
}

// NOLINTNEXTLINE(modernize-avoid-c-arrays)
std::unique_ptr<std::byte[]> allocateHeapScratch(std::string_view operation, std::size_t bytes)
{
    try
    {
        return std::make_unique_for_overwrite<std::byte[]>(bytes); // NOLINT(modernize-avoid-c-arrays)
    }
    catch (std::bad_alloc const&)
    {
        failOutOfHeap(operation, bytes);
    }
}

} // namespace tensorhold
