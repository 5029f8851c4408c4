#pragma once

#include "runtime/buffers.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/tensor/tensorRef.h"

#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

namespace tensorhold::test
{

enum class Place : std::uint8_t
{
    kCPU,
    kPINNED,
    kPINNED_POOL,
    kMANAGED,
    kGPU,
    kGPU_SYNC,
    kOTHER_GPU //!< The pool of device 1.
};

struct Route
{
    Place from;
    Place to;
};

std::ostream& operator<<(std::ostream& out, Place place);
std::ostream& operator<<(std::ostream& out, Route route);

//! Every place that this machine has.
[[nodiscard]] std::vector<Place> allPlaces();
//! Each of `places` to each.
[[nodiscard]] std::vector<Route> routesAmong(std::vector<Place> const& places);
//! Pageable, pinned and GPU memory, each to each.
[[nodiscard]] std::vector<Route> mainRoutes();

inline constexpr std::array kFloatTypes{
    DataType::kDOUBLE, DataType::kFLOAT, DataType::kHALF, DataType::kBF16, DataType::kFP8, DataType::kFP8_E5M2};
inline constexpr std::array kIntegerTypes{DataType::kINT8, DataType::kUINT8, DataType::kINT16, DataType::kUINT16,
    DataType::kINT32, DataType::kUINT32, DataType::kINT64, DataType::kUINT64};
//! Of 1, 2, 4, 8, 16 and 32 bytes.
inline constexpr std::array kTypeOfEachSize{DataType::kUINT8, DataType::kHALF, DataType::kFLOAT, DataType::kINT64,
    DataType::kCOMPLEX128, DataType::kCOMPLEX_LONG_DOUBLE};

//! Converts a value that every type of its kind holds: an integer from 0 to 127, or a number of three significant bits
//! from 1/4 to 56.
[[nodiscard]] std::uint64_t convertExact(std::uint64_t bits, DataType from, DataType to);

[[nodiscard]] Shape dims(std::initializer_list<std::int64_t> extents);
[[nodiscard]] std::string describe(TensorRef const& tensor);

//! Memory full of noise, beside a model of what each of its bytes should hold. The memory is read and written through
//! the driver alone, without waiting for any stream.
class Region
{
public:
    //! Noise repeats after this prime number of elements, so that a shift by a power of two shows.
    static constexpr std::size_t kPeriod = 4093;

    Region(Place place, std::size_t bytes);

    [[nodiscard]] std::uint8_t* data() const noexcept
    {
        return mData;
    }

    [[nodiscard]] Bytes& model() noexcept
    {
        return mModel;
    }

    //! `offset` is in bytes.
    [[nodiscard]] TensorRef tensor(DataType type, Shape const& shape, std::size_t offset = 0) const;
    [[nodiscard]] TensorRef tensor(DataType type, Shape const& shape, Shape const& strides, std::size_t offset) const;
    [[nodiscard]] TensorRef bytes() const;

    //! Writes new noise.
    void scramble();
    //! Writes new values that suit convertExact, in step with an element at `offset`.
    void scramble(DataType type, std::size_t offset = 0);
    //! Frees the memory, and keeps the model.
    void free();

    //! Changes the model as a naive loop would. `source` lies in `from`, which may be this region.
    void expectCopy(Region const& from, TensorRef const& source, TensorRef const& destination);
    void expectFill(TensorRef const& destination, std::uint64_t bits);
    [[nodiscard]] testing::AssertionResult isAsExpected() const;

private:
    void writeRepeated(Bytes const& period, std::size_t phase);
    [[nodiscard]] std::ptrdiff_t offsetOf(TensorRef const& tensor) const;

    IBuffer::UniquePtr mBuffer;
    std::uint8_t* mData;
    Bytes mModel;
};

void finish(StreamRef stream);

//! Copies, converting if the types differ, and compares all of both regions with the naive loop's result. A pageable
//! destination is compared without waiting for the stream.
[[nodiscard]] testing::AssertionResult copiesLikeALoop(
    Region const& from, TensorRef const& source, Region& to, TensorRef const& destination, StreamRef stream);

//! A copy between two regions of its own.
struct Transfer
{
    enum class Kind : std::uint8_t
    {
        kCONTIGUOUS,
        kWIDE_ROWS,
        kTRANSPOSING,
        kCONVERTING
    };

    static constexpr std::array kKinds{Kind::kCONTIGUOUS, Kind::kWIDE_ROWS, Kind::kTRANSPOSING, Kind::kCONVERTING};

    //! Each row is a little over 4 KiB.
    Transfer(Route route, Kind kind, std::int64_t rows = 3);

    //! Gives the source new values, and expects them in the destination.
    void renew();
    void run(StreamRef stream) const;
    //! Renews, runs, waits and compares.
    [[nodiscard]] testing::AssertionResult works(StreamRef stream);

    Region from;
    Region to;
    TensorRef source;
    TensorRef destination;
};

std::ostream& operator<<(std::ostream& out, Transfer::Kind kind);

//! Calls `check(route, kind)` for every kind of transfer on each route.
template <typename Check>
void forEachTransfer(std::vector<Route> const& routes, Check const& check)
{
    for (auto const route : routes)
    {
        for (auto const kind : Transfer::kKinds)
        {
            SCOPED_TRACE(testing::Message{} << route << ", " << kind);
            check(route, kind);
        }
    }
}

//! Restores the limits on threads and pinned memory after each test.
class WithCopyStream : public WithSmallPinnedChunks
{
protected:
    WithCopyStream();
    ~WithCopyStream() override;

    CudaStream stream;

private:
    std::size_t mPinnedLimit;
};

} // namespace tensorhold::test
