/* Finding the Python package that was installed with this program. */
#ifndef MUSTER_PLACE_PACKAGE_H
#define MUSTER_PLACE_PACKAGE_H

#include <limits.h>
#include <stdbool.h>

typedef struct {
    char folder[PATH_MAX]; /* the one named muster; "" if there is none */
    bool is_dist;          /* it is of `make dist`, so no Python finds it unaided */
} package;

package package_find(void);

/* The same, for a program in PREFIX/bin. */
package package_find_under(const char *prefix);

#endif
