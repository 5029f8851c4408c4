// Part of the wheels' C++ runtime; see manylinux.cmake.

#include <cstdlib>

namespace __cxxabiv1
{

//! The static library's exception_ptr calls this, and the shared one does not export it. Taking it from the static one
//! would bring a second std::terminate with it, which ignores the program's std::set_terminate.
[[noreturn, gnu::visibility("hidden")]] void __terminate(void (*handler)()) noexcept
{
    try
    {
        handler();
    }
    catch (...)
    {
    }
    std::abort();
}

} // namespace __cxxabiv1
