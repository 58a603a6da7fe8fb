/* Users' text, ready for a message: `FAIL(err, "%s is missing", show(path).string)`. */
#ifndef MUSTER_STORE_SHOWN_H
#define MUSTER_STORE_SHOWN_H

typedef struct {
    char string[320];
} shown;

/* As text_add_printable() gives it. A long one loses its middle, since both ends of a path or of a
 * parameter's name matter. Keeps errno. */
shown show(const char *string);

/* The same, of "folder/name". */
shown show_in(const char *folder, const char *name);

#endif
