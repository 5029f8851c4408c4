#include "standin/control.h"
