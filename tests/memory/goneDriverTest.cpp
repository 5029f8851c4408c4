// Bare addresses in a forked child and at exit, where the driver cannot say what they point into.

#include "support/child.h"
#include "support/expect.h"
#include "support/gpu.h"
#include "tensorhold/copy/copy.h"
#include "tensorhold/runtime/bufferManager.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>

namespace tensorhold::test
{
namespace
{

//! What a GPU's address is to the host. The stand-in's own would not do, since the host can read those.
std::uint8_t* mapUnreadable()
{
    return static_cast<std::uint8_t*>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

bool refusesOnlyTheUnreadable(std::uint8_t* unreadable, std::string_view cause)
{
    auto const shape = ITensor::makeShape({4});
    auto const refTo = [&](void* address) { return TensorRef::of(address, DataType::kUINT8, shape); };
    std::array<std::uint8_t, 4> host{};
    fill(refTo(host.data()), 7);
    auto const wrapped = ITensor::wrap(host.data(), shape);
    bool isRight = bufferCast<std::uint8_t>(*wrapped)[3] == 7 && IBuffer::wrap(unreadable, 0)->getSize() == 0;
    for (auto const& refusal : {throwsWith<Error>([&] { fill(refTo(unreadable), 7); }, {cause}),
             throwsWith<Error>([&] { copy(refTo(unreadable), refTo(host.data())); }, {cause}),
             throwsWith<Error>([&] { return ITensor::wrap(unreadable, shape); }, {cause})})
    {
        std::cerr << refusal.message();
        isRight = isRight && refusal;
    }
    return isRight;
}

std::uint8_t* gLateAddress = nullptr;

//! Made before the driver starts, so destroyed after it has shut down.
struct LateUser
{
    ~LateUser()
    {
        if (gLateAddress != nullptr)
        {
            _exit(refusesOnlyTheUnreadable(gLateAddress, "shut down") ? EXIT_SUCCESS : EXIT_FAILURE);
        }
    }
} const gLateUser;

TEST(GoneDriverDeathTest, AtExitOnlyWhatTheHostCanReadIsCpuMemory)
{
    auto const run = []
    {
        auto const buffer = BufferManager::gpuSync(4);
        gLateAddress = onStandIn() ? mapUnreadable() : static_cast<std::uint8_t*>(buffer->data());
        std::exit(EXIT_FAILURE);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

TEST(GoneDriver, InAForkedChildOnlyWhatTheHostCanReadIsCpuMemory)
{
    auto const buffer = BufferManager::gpuSync(4);
    auto* const address = static_cast<std::uint8_t*>(buffer->data());
    EXPECT_TRUE(
        succeedsInAChild([&] { return refusesOnlyTheUnreadable(onStandIn() ? mapUnreadable() : address, "fork"); }));
}

} // namespace
} // namespace tensorhold::test
