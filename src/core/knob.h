#pragma once
#include <cstdlib>
#define KNOB(name, usual)                                                                                          \
    (std::getenv("K_" #name) ? static_cast<std::remove_cv_t<decltype(usual)>>(std::atoll(std::getenv("K_" #name))) \
                             : (usual))
