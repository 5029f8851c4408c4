#include "memory/residency/zeroBackup.h"

#include "memory/runtime/ownStream.h"

namespace tensorhold
{
namespace
{

class EmptySave final : public Backup::Save
{
public:
    Address advance() override
    {
        return kAllAddresses.end;
    }

    [[nodiscard]] bool isShortOfRoom() const noexcept override
    {
        return false;
    }
};

class ZeroRestore final : public Backup::Restore
{
public:
    ZeroRestore(int device, std::vector<Range> ranges)
        : mStream{device}
        , mRanges{std::move(ranges)}
    {
    }

    void queueBelow(Address limit) override
    {
        for (; mNext < mRanges.size() && mRanges[mNext].end <= limit; ++mNext)
        {
            mStream.zero(mRanges[mNext]);
        }
    }

    [[nodiscard]] Fences placeFences() override
    {
        Fences fences;
        mStream.addFenceTo(fences);
        return fences;
    }

    void finish() override
    {
        mStream.finish();
    }

private:
    OwnStream mStream;
    std::vector<Range> mRanges;
    std::size_t mNext{};
};

class ZeroBackup final : public Backup
{
public:
    explicit ZeroBackup(int device) noexcept
        : mDevice{device}
    {
    }

    [[nodiscard]] bool keepsContents() const noexcept override
    {
        return false;
    }

    std::unique_ptr<Save> beginSave(std::vector<Range> const& /*ranges*/, Address /*savedBelow*/) override
    {
        return std::make_unique<EmptySave>();
    }

    std::unique_ptr<Restore> beginRestore(std::vector<Range> ranges, std::size_t /*spareBytes*/) override
    {
        return std::make_unique<ZeroRestore>(mDevice, std::move(ranges));
    }

private:
    int mDevice;
};

} // namespace

std::unique_ptr<Backup> makeZeroBackup(int device)
{
    return std::make_unique<ZeroBackup>(device);
}

} // namespace tensorhold
