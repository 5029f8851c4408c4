#include "tensorhold/core/error.h"

#include <gtest/gtest.h>

namespace tensorhold
{
namespace
{

static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(std::is_base_of_v<Error, OutOfMemory>);
static_assert(std::is_nothrow_copy_constructible_v<Error>);

TEST(Error, KeepsItsMessageAsItIs)
{
    EXPECT_STREQ(Error{"100% {of} %s"}.what(), "100% {of} %s");
}

TEST(Error, PutsThePlaceAfterTheMessage)
{
    EXPECT_STREQ(Error("engine.cpp", 12, "no {} room").what(), "no {} room (engine.cpp:12)");
    EXPECT_STREQ(OutOfMemory(nullptr, 0, "full").what(), "full (unknown file:0)");
}

} // namespace
} // namespace tensorhold
