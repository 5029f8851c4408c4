#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <initializer_list>
#include <string_view>

// Clang 14 and GCC 11 apply a pragma in a macro's argument too early to cover the statement below.
#if defined(__clang__) || __GNUC__ < 12
#pragma GCC diagnostic ignored "-Wunused-result"
#endif

//! Expects `statement` to throw `Exception` with each of the texts in its message. The statement may discard a result.
#define EXPECT_THROW_WITH(statement, Exception, ...)                                                        \
    EXPECT_TRUE(::tensorhold::test::throwsWith<Exception>(                                                  \
        [&]                                                                                                 \
        {                                                                                                   \
            _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wunused-result\"") statement; \
            _Pragma("GCC diagnostic pop")                                                                   \
        },                                                                                                  \
        {__VA_ARGS__}))

namespace tensorhold::test
{

inline testing::AssertionResult containsAll(std::string_view message, std::initializer_list<std::string_view> texts)
{
    for (auto const text : texts)
    {
        if (message.find(text) == std::string_view::npos)
        {
            return testing::AssertionFailure() << '"' << message << "\" lacks \"" << text << '"';
        }
    }
    return testing::AssertionSuccess();
}

template <typename Exception, typename Action>
testing::AssertionResult throwsWith(Action const& action, std::initializer_list<std::string_view> texts)
{
    try
    {
        action();
    }
    catch (std::exception const& error)
    {
        if (dynamic_cast<Exception const*>(&error) == nullptr)
        {
            return testing::AssertionFailure() << "an exception of another type was thrown: " << error.what();
        }
        return containsAll(error.what(), texts);
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

} // namespace tensorhold::test
