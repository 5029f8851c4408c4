#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

namespace tensorhold::test
{

inline std::string readFile(std::string const& path)
{
    std::ostringstream content;
    content << std::ifstream{path, std::ios::binary}.rdbuf();
    return content.str();
}

//! A new folder, removed with its files at the end of the scope.
class ScratchFolder
{
public:
    ScratchFolder()
        : mPath{std::filesystem::temp_directory_path() / "tensorhold-XXXXXX"}
    {
        if (mkdtemp(mPath.data()) == nullptr)
        {
            throw std::system_error{errno, std::generic_category(), mPath};
        }
    }

    ScratchFolder(ScratchFolder const&) = delete;
    ScratchFolder& operator=(ScratchFolder const&) = delete;

    ~ScratchFolder()
    {
        std::error_code ignored;
        std::filesystem::remove_all(mPath, ignored);
    }

    [[nodiscard]] std::string path(std::string const& name = {}) const
    {
        return mPath + '/' + name;
    }

    //! Returns the file's path.
    [[nodiscard]] std::string write(std::string const& name, std::string_view content) const
    {
        std::ofstream{path(name), std::ios::binary} << content;
        return path(name);
    }

private:
    std::string mPath;
};

} // namespace tensorhold::test
