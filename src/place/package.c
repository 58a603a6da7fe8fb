#include "place/package.h"
