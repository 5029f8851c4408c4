#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace tensorhold::cli
{

//! The command's only JSON type, since each further one takes seconds to compile. Keys stay in the order given.
using Json = nlohmann::ordered_json;

//! Writes `value` as one line of ASCII. Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
[[nodiscard]] inline std::string dumpJson(Json const& value)
{
    return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

} // namespace tensorhold::cli
