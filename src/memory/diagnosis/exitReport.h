#pragma once

namespace tensorhold::checking
{

//! Has detail::reportAtExit run at exit, before the clean-up of whatever has started so far.
void scheduleExitReport();

} // namespace tensorhold::checking
