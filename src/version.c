#include "muster.h"

const char *muster_version_get(void)
{
    return MUSTER_VERSION;
}
