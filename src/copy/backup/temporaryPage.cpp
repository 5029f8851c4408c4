#include "copy/backup/temporaryPage.h"

#include "core/sizeMath.h"

namespace tensorhold
{
namespace
{

//! No later trim would find this memory, so a step that fails gets a second try.
template <typename Step>
void undo(Step const& step) noexcept
{
    bool isDone = false;
    for (int tries = 0; tries < 2 && !isDone; ++tries)
    {
        cleanUp(
            [&]
            {
                step();
                isDone = true;
            });
    }
}

} // namespace

TemporaryPage::TemporaryPage(int device, std::size_t bytes)
    : mSource{PageSource::forDevice(device)}
    , mSize{roundUp(bytes, mSource->getGranularity())}
    , mHandle{mSource->create(mSize)}
{
    try
    {
        mAddress = mSource->reserve(mSize);
        mSource->map(mAddress, mSize, mHandle);
        mIsMapped = true;
        mSource->grantAccess(mAddress, mSize);
    }
    catch (...)
    {
        release();
        throw;
    }
}

TemporaryPage::~TemporaryPage()
{
    release();
}

void TemporaryPage::release() noexcept
{
    if (mIsMapped)
    {
        undo([this] { mSource->unmap(mAddress, mSize); });
    }
    if (mAddress != 0)
    {
        undo([this] { mSource->unreserve(mAddress, mSize); });
    }
    undo([this] { mSource->release(mHandle, mSize); });
}

} // namespace tensorhold
