#pragma once

#include "tags/fixtures.h"

namespace tensorhold::test
{

inline constexpr std::size_t kPage = 2 * kMiB;

//! A sparse tensor of bytes with one page in each row.
class PagedTensor
{
public:
    PagedTensor(std::int64_t pages, DevicePool& pool)
        : tensor{std::make_shared<SparseTensor>(Shape{2, {pages, kPage}}, DataType::kUINT8, pool, kPage)}
        , mAll{TensorRef::of(*tensor)}
    {
    }

    [[nodiscard]] TensorRef pages(std::int64_t first, std::int64_t count = 1) const
    {
        return mAll.narrow(0, first, count);
    }

    [[nodiscard]] Span span(std::size_t first, std::size_t count = 1) const
    {
        return {static_cast<std::byte*>(mAll.data) + first * kPage, count * kPage};
    }

    //! A letter for each page: C if it is committed, and a dot if not.
    [[nodiscard]] std::string draw() const
    {
        std::string letters;
        for (std::size_t offset = 0; offset < tensor->getMemory().getBytes(); offset += kPage)
        {
            letters += tensor->getMemory().findUncommitted(std::array{ByteRange{offset, 1}}) ? '.' : 'C';
        }
        return letters;
    }

    std::shared_ptr<SparseTensor> tensor;

private:
    TensorRef mAll;
};

//! As `holds`, behind the work queued on `stream` and any zeros that a commit has only queued.
[[nodiscard]] inline bool readsAs(Span span, std::uint8_t byte, StreamRef stream)
{
    std::vector<std::uint8_t> bytes(span.bytes);
    require(cuMemcpyAsync(devicePointer(bytes.data()), devicePointer(span.data), span.bytes, stream.get()));
    synchronize(stream);
    return bytes.front() == byte && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

} // namespace tensorhold::test
