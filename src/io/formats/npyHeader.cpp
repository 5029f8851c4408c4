// A .npy file holds a magic string, a version, the header's length, the header as a Python dict, and then the data.

#include "core/fail.h"
#include "core/shapeText.h"
#include "io/formats/header.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

namespace tensorhold::io
{
namespace
{

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kLargestHeader = 65535;

//! Parses the few kinds of Python literal that a header can hold.
class Literal
{
public:
    explicit Literal(std::string_view text)
        : mRest{text}
    {
    }

    [[nodiscard]] bool accept(std::string_view token)
    {
        mRest.remove_prefix(std::min(mRest.find_first_not_of(" \t\r\n"), mRest.size()));
        bool const isThere = mRest.starts_with(token);
        mRest.remove_prefix(isThere ? token.size() : 0);
        return isThere;
    }

    void expect(std::string_view token)
    {
        if (!accept(token))
        {
            failBefore(quote(token));
        }
    }

    void expectEnd()
    {
        if (accept("") && !mRest.empty())
        {
            failBefore("its end");
        }
    }

    [[nodiscard]] std::string_view readString()
    {
        static_cast<void>(accept("u")); // Python 2 wrote u before a Unicode string.
        auto const mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
        auto const end = mRest.find(mark);
        if (mark == '\0' || end == std::string_view::npos)
        {
            failBefore("a string");
        }
        return std::exchange(mRest, mRest.substr(end + 1)).substr(0, end);
    }

    [[nodiscard]] bool readTruth()
    {
        return accept("True") || (expect("False"), false);
    }

    [[nodiscard]] Shape readShape()
    {
        Shape shape{};
        expect("(");
        readItems(")",
            [&]
            {
                std::uint64_t extent{};
                auto const [end, error] = std::from_chars(mRest.data(), mRest.data() + mRest.size(), extent);
                if (error != std::errc{})
                {
                    failBefore("an extent from 0 to 2^63 - 1");
                }
                mRest.remove_prefix(static_cast<std::size_t>(end - mRest.data()));
                static_cast<void>(accept("L"));
                appendExtent(shape, extent);
            });
        return shape;
    }

    //! Reads items that are separated by commas. A comma may follow the last one too.
    template <typename ReadItem>
    void readItems(std::string_view close, ReadItem const& readItem)
    {
        while (!accept(close))
        {
            readItem();
            if (!accept(","))
            {
                expect(close);
                return;
            }
        }
    }

private:
    [[noreturn]] void failBefore(std::string_view wanted) const
    {
        fail("its header should have {} before {}", wanted, quote(mRest.substr(0, 40)));
    }

    std::string_view mRest;
};

DataType readType(Literal& literal, bool& isSwapped)
{
    if (literal.accept("["))
    {
        fail("its elements are records; save each field as an array of its own");
    }
    auto const text = literal.readString();
    auto const code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code.starts_with('O'))
    {
        fail("its elements are Python objects. Those are a pickle, which can run code and is never read");
    }
    auto const* const found = std::ranges::find_if(
        kDataTypes, [code](DataTypeInfo const& info) { return info.numpyCode != nullptr && info.numpyCode == code; });
    if (found == kDataTypes.end())
    {
        fail("its type {} is not a numeric one", quote(text));
    }
    isSwapped = text.starts_with('>');
    return found->type;
}

Header parse(std::string_view text)
{
    Header header{.isNpy = true};
    std::optional<DataType> type;
    std::optional<Shape> shape;
    std::optional<bool> isColumnMajor;
    Literal literal{text};
    literal.expect("{");
    literal.readItems("}",
        [&]
        {
            auto const key = literal.readString();
            literal.expect(":");
            if (key == "descr")
            {
                type = readType(literal, header.isSwapped);
            }
            else if (key == "shape")
            {
                shape = literal.readShape();
            }
            else if (key == "fortran_order")
            {
                isColumnMajor = literal.readTruth();
            }
            else
            {
                fail("its header has the unknown key {}", quote(key));
            }
        });
    literal.expectEnd();
    if (!type || !shape || !isColumnMajor)
    {
        fail("its header needs descr, fortran_order and shape");
    }
    header.isColumnMajor = *isColumnMajor;
    header.tensors.push_back({"array", *type, *shape, 0, countBytes(*shape, *type)});
    return header;
}

} // namespace

Header readNpyHeader(InputFile const& file)
{
    auto start = file.readText(0, 12);
    if (!start.starts_with(kMagic))
    {
        refuseLookalike(file.readText(0, 64));
        fail("it does not begin as a .npy file does");
    }
    auto const failTruncated = [&](std::size_t wanted)
    { fail("it has {} bytes, but needs {}: it is truncated, as a half-finished download is", file.getSize(), wanted); };
    if (start.size() < 12)
    {
        failTruncated(12);
    }
    int const version = static_cast<unsigned char>(start[kMagic.size()]);
    if (version < 1 || version > 3)
    {
        fail("its version is {}, and 1 to 3 are known", version);
    }
    std::uint32_t length = 0;
    std::size_t const lengthBytes = version == 1 ? 2 : 4;
    std::memcpy(&length, &start[kMagic.size() + 2], lengthBytes);
    if (length > kLargestHeader)
    {
        fail("its header has {} bytes, and the most is {}", length, kLargestHeader);
    }
    auto const dataBegin = kMagic.size() + 2 + lengthBytes + length;
    if (dataBegin > file.getSize())
    {
        failTruncated(dataBegin);
    }
    auto header = parse(file.readText(dataBegin - length, length));
    auto& array = header.tensors.front();
    array.offset = dataBegin;
    if (dataBegin + array.bytes > file.getSize())
    {
        failTruncated(dataBegin + array.bytes);
    }
    return header;
}

std::string makeNpyHeader(DataType type, Shape const& shape)
{
    constexpr std::size_t kAlignment = 64;
    auto const& info = getDataTypeInfo(type);
    if (info.numpyCode == nullptr)
    {
        fail("NumPy has no {}; convert it, or save it as safetensors", info.name);
    }
    auto const extents = shape.nbDims == 1 ? formatText("({},)", shape.d[0]) : formatShape(shape);
    auto text = formatText("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}", info.bits == 8 ? '|' : '<',
        info.numpyCode, extents);
    text.append(-(kMagic.size() + 4 + text.size() + 1) % kAlignment, ' ').push_back('\n');
    return formatText("{}{}{}{}{}{}", kMagic, '\1', '\0', static_cast<char>(text.size() % 256),
        static_cast<char>(text.size() / 256), text);
}

} // namespace tensorhold::io
