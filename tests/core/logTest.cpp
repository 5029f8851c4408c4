#include "tensorhold/core/log.h"

#include "tensorhold/core/error.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

namespace tensorhold
{
namespace
{

std::string writtenAt(LogLevel level, std::function<void()> const& action)
{
    auto const before = getLogLevel();
    setLogLevel(level);
    testing::internal::CaptureStderr();
    action();
    setLogLevel(before);
    return testing::internal::GetCapturedStderr();
}

void logAtEachLevel()
{
    for (auto const level : {LogLevel::kDEBUG, LogLevel::kWARNING, LogLevel::kERROR, LogLevel::kOFF})
    {
        logMessage(level, std::string_view{"%s and more"}.substr(0, 2));
    }
}

//! For the child of a death test, in which the level has not been read yet.
[[noreturn]] void exitWithLevelFor(char const* name)
{
    setenv("TENSORHOLD_LOG_LEVEL", name, 1);
    std::exit(static_cast<int>(getLogLevel()));
}

testing::ExitedWithCode levelIs(LogLevel level)
{
    return testing::ExitedWithCode{static_cast<int>(level)};
}

TEST(Log, WritesALineForEachMessageAtOrAboveTheLevel)
{
    EXPECT_EQ(writtenAt(LogLevel::kWARNING, logAtEachLevel), "[tensorhold warning] %s\n[tensorhold error] %s\n");
    EXPECT_EQ(writtenAt(LogLevel::kOFF, logAtEachLevel), "");
}

TEST(Log, TurnsAFailureIntoAnErrorLine)
{
    EXPECT_EQ(writtenAt(LogLevel::kERROR, [] { detail::logFailure([] { throw Error{"lost"}; }); }),
        "[tensorhold error] lost\n");
    EXPECT_EQ(writtenAt(LogLevel::kTRACE, [] { detail::logFailure([] {}); }), "");
}

TEST(Log, TakesItsFirstLevelFromTheEnvironment)
{
    EXPECT_EXIT(exitWithLevelFor("Debug"), levelIs(LogLevel::kDEBUG), "^$");
    EXPECT_EXIT(exitWithLevelFor(""), levelIs(LogLevel::kWARNING), "^$");
    EXPECT_EXIT(
        exitWithLevelFor("loud"), levelIs(LogLevel::kWARNING), "TENSORHOLD_LOG_LEVEL is trace, .* not \"loud\"");
}

} // namespace
} // namespace tensorhold
