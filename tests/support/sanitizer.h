#pragma once

namespace tensorhold::test
{

//! Long random tests are shortened then, since each byte costs ten times as much.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kIsSanitized = true;
#else
inline constexpr bool kIsSanitized = false;
#endif

} // namespace tensorhold::test
