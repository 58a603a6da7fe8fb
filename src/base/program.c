#include "base/program.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool program_is_runnable(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return false;
    errno = EISDIR;
    return !S_ISDIR(file.st_mode) && access(path, X_OK) == 0;
}

bool program_search(const char *folders, const char *name, char out[PATH_MAX])
{
    if (!folders)
        folders = PROGRAM_DEFAULT_PATH;
    for (;;) {
        int n_bytes = (int)strcspn(folders, ":");
        int length = n_bytes > 0 ? snprintf(out, PATH_MAX, "%.*s/%s", n_bytes, folders, name)
                                 : snprintf(out, PATH_MAX, "./%s", name);
        if (length < PATH_MAX && program_is_runnable(out))
            return true;
        if (folders[n_bytes] == '\0')
            return false;
        folders += n_bytes + 1;
    }
}
