#include "core/environment.h"

#include "support/expect.h"
#include "tensorhold/core/byteSize.h"

#include <fstream>
#include <vector>

namespace tensorhold
{
namespace
{

//! Reads `text` in the manner of `variable`, under a name that the library ignores.
template <typename T>
std::optional<T> readAs(environment::Variable<T> variable, char const* text)
{
    variable.name = "SOME_VARIABLE";
    setenv(variable.name, text, 1);
    return variable.read();
}

TEST(Environment, HasTheVariablesOfTheManual)
{
    std::ifstream page{TENSORHOLD_LIMITS_PAGE};
    std::string line;
    while (std::getline(page, line) && !line.starts_with("| Variable |"))
    {
    }
    std::vector<std::string> documented;
    while (std::getline(page, line) && line.starts_with('|'))
    {
        if (line.starts_with("| `"))
        {
            documented.push_back(line.substr(3, line.find('`', 3) - 3));
        }
    }
    EXPECT_EQ(documented, std::vector<std::string>(environment::kNames.begin(), environment::kNames.end()));
}

TEST(Environment, ParsesEachKindOfValueAndTakesAnEmptyOneAsUnset)
{
    EXPECT_EQ(readAs(environment::kLimit, "3 GiB"), 3 * kGiB);
    EXPECT_EQ(readAs(environment::kThreads, "256"), 256U);
    EXPECT_EQ(readAs(environment::kLogLevel, "Debug"), LogLevel::kDEBUG);
    EXPECT_EQ(readAs(environment::kDebug, "0"), false);
    EXPECT_EQ(readAs(environment::kDebug, "1"), true);
    EXPECT_EQ(readAs(environment::kTrace, "a b"), "a b");
    EXPECT_EQ(readAs(environment::kTrace, ""), std::nullopt);
    EXPECT_EQ(readAs(environment::kLimit, ""), std::nullopt);
}

TEST(Environment, NamesTheVariableAndTheBadValue)
{
    EXPECT_THROW_WITH(readAs(environment::kLimit, "lots"), Error, "SOME_VARIABLE is a size", "not \"lots\"");
    EXPECT_THROW_WITH(readAs(environment::kThreads, "257"), Error, "SOME_VARIABLE is a whole number", "not \"257\"");
    EXPECT_THROW_WITH(readAs(environment::kDebug, "yes"), Error, "SOME_VARIABLE is 1, 0 or empty, not \"yes\"");
}

} // namespace
} // namespace tensorhold
