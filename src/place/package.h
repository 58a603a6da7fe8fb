/* Finding the Python package that was installed with this program. */
#ifndef MUSTER_PLACE_PACKAGE_H
#define MUSTER_PLACE_PACKAGE_H

#include <limits.h>

#include "base/words.h"

typedef struct {
    char folder[PATH_MAX]; /* the one named muster; "" if there is none */
    bool is_dist;          /* it is of `make dist`, so no Python finds it unaided */
} package;

package package_find(void);

/* The same, for a program in PREFIX/bin. */
package package_find_under(const char *prefix);

/* If no Python finds it unaided, sets in *changes the environment's PYTHONPATH with the package's
 * parent last. The two may be one list. */
void package_share(const package *p, const word_list *environment, word_list *changes);

#endif
