/* Files and folders, with only the calls that NFS and Lustre have too. Names are relative to an
 * open folder, and a symbolic link in their place is not followed unless a function says so.
 * Failures return -1 and leave the cause in errno. */
#ifndef MUSTER_STORE_IO_H
#define MUSTER_STORE_IO_H

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

/* Reads all the bytes; ENODATA if the file ends first. */
int io_read(int fd, void *bytes, int64_t n_bytes, int64_t offset);

int io_write(int fd, const void *bytes, int64_t n_bytes, int64_t offset);

/* Opens a regular file for reading, and never waits for a pipe. */
int io_open(int folder, const char *name);

/* What errno means after io_open(), to follow the file's name: "is missing". */
void io_explain_open(muster_error *err);

/* Makes a file that must not exist, for writing. */
int io_create(int folder, const char *name);

/* Makes a whole file, on disk if is_synced. A failure may leave part of it. */
int io_put(int folder, const char *name, const text *content, bool is_synced);

/* Appends a whole file; EFBIG if it has more than max_bytes. */
int io_get(int folder, const char *name, int64_t max_bytes, text *out);

int io_open_folder(int parent, const char *name, bool follows_link);

/* Makes a folder and its missing parents, durably, and opens it. Follows links. */
int io_make_folder(const char *path);

/* Makes a folder's entries durable, where the file system can. */
int io_sync_folder(int folder);

bool io_exists(int folder, const char *name);

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void io_close(int *fd);

typedef struct {
    char **names; /* sorted, without "." and ".." */
    int64_t n_names;
} io_listing;

/* The caller empties *out with io_listing_clear(), after a failure too. */
int io_list(int folder, io_listing *out);
void io_listing_clear(io_listing *listing);

#endif
