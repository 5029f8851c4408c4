#include "memory/pinnedTrim.h"

__attribute__((weak)) void tensorhold::addPinnedTrimmer(void (*)()) {}
