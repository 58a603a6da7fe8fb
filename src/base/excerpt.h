/* Quoting users' text in a message, which must keep room for the advice that follows. */
#ifndef MUSTER_BASE_EXCERPT_H
#define MUSTER_BASE_EXCERPT_H

#include "base/text.h"

/* Appends the start of the string as text_add_printable() does, and "..." if there is more. */
void excerpt_add(text *t, const char *string);

#endif
