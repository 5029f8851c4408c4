#pragma once

#include <map>
#include <string>
#include <vector>

namespace tensorhold::test
{

//! Two streams, a free across them, a block left live and a free from before the log. The peak is 96 MiB on line 4.
inline constexpr char const* kSampleLog = "Thread,Time,Action,Pointer,Size,Stream\n"
                                          "1,0,free,0x900,512,0x0\n"
                                          "1,0,allocate,0x100,33554432,0x0\n"
                                          "1,0,allocate,0x200,67108864,0x7\n"
                                          "1,0,free,0x100,33554432,0x7\n"
                                          "1,0,allocate,0x100,1000,0x0\n"
                                          "1,0,free,0x200,67108864,0x7\n";

struct JsonObject
{
    std::map<std::string, double> numbers;
    std::map<std::string, std::string> texts;
};

struct Outcome
{
    int status; //!< 128 plus the signal for a crash.
    std::string out;
    std::string err;

    //! Throws unless every line of `out` is a JSON object.
    [[nodiscard]] std::vector<JsonObject> objects() const;
};

//! Runs `tensorhold` and waits for it. Its standard output goes to `outPath` if that is given.
[[nodiscard]] Outcome runCommand(std::vector<std::string> arguments, std::string const& outPath = {});

} // namespace tensorhold::test
