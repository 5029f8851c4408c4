#include "device/pageSource.h"

#include "device/driver.h"
#include "support/expect.h"

#include <sys/mman.h>

namespace tensorhold::test
{
namespace
{

TEST(SharedHostPages, AnImportShowsTheSameBytesAndOutlivesItsHandle)
{
    auto const source = PageSource::forSharing(-1);
    auto const size = source->getGranularity();
    auto const address = source->reserve(2 * size);
    auto const page = source->create(size);
    auto const imported = source->importPage(source->exportPage(page), size);
    source->map(address, size, page);
    source->map(address + size, size, imported);
    source->release(page, size);
    source->release(imported, size);
    auto* const bytes = static_cast<char volatile*>(toPointer(address));
    bytes[5] = 'x';
    EXPECT_EQ(char{bytes[size + 5]}, 'x');
    source->unreserve(address, 2 * size);
}

TEST(SharedHostPages, RefuseWhatIsNotAnExportedPageOfThatSize)
{
    auto const source = PageSource::forSharing(-1);
    auto const size = source->getGranularity();
    auto const page = source->create(size);
    Descriptor unsealed{memfd_create("unsealed", MFD_CLOEXEC)};
    ASSERT_EQ(ftruncate(unsealed.get(), static_cast<off_t>(size)), 0);
    EXPECT_THROW_WITH(source->importPage({}, size), Error, "ulimit -n");
    EXPECT_THROW_WITH(source->importPage(std::move(unsealed), size), Error, "sealed memory file");
    EXPECT_THROW_WITH(source->importPage(source->exportPage(page), 2 * size), Error, "sealed memory file");
    EXPECT_THROW_WITH(PageSource::forHost()->exportPage({}), Error, "cannot be exported");
    source->release(page, size);
}

} // namespace
} // namespace tensorhold::test
