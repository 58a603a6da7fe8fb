/* The folder of an export. Files are written in a hidden folder inside it, and moved out in an
 * order that never shows from_pretrained() half a model, or parts of two. */
#ifndef MUSTER_STORE_EXPORT_FOLDER_H
#define MUSTER_STORE_EXPORT_FOLDER_H

#include "base/text.h"
#include "store/names.h"

#define EXPORT_INDEX "model.safetensors.index.json"

/* A key in the metadata of an export's files. Beside it, the name of each small file that the
 * export wrote has its checksum: so the next export knows what is ours to replace. */
#define EXPORT_MARK "muster_save_id"

enum {
    EXPORT_CONFIG,
    EXPORT_GENERATION_CONFIG,
    N_EXPORT_EXTRAS,
    EXPORT_MAX_EXTRA_BYTES = 16 << 20,
};

extern const char *const EXPORT_EXTRAS[N_EXPORT_EXTRAS];

typedef struct {
    const char *path;
    int folder, stage;
    bool is_users[N_EXPORT_EXTRAS]; /* the file is there, but no export left it so */
} export_folder;

file_name export_name_file(int64_t index, int64_t n_files);

/* The caller ends with export_folder_close(), after a failure too. */
int export_folder_open(export_folder *f, const char *path, muster_error *err);

/* Moves the staged files out, and removes what is left of an earlier export. */
int export_folder_publish(const export_folder *f, int64_t n_files, muster_error *err);

void export_folder_close(export_folder *f);

#endif
