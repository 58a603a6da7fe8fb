#include "place/caches.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "place/buildkey.h"

/* Where the user's caches persist. Appends nothing, and returns false, if there is no home. */
static bool add_cache_home(const word_list *environment, text *out)
{
    const char *chosen = words_get(environment, "XDG_CACHE_HOME");
    const char *home = words_get(environment, "HOME");
    if (chosen && chosen[0] == '/')
        text_add(out, chosen);
    else if (home && home[0] == '/')
        text_format(out, "%s/.cache", home);
    return out->n_bytes > 0;
}

static void set_path(word_list *changes, const char *name, const text *path)
{
    changes->failed |= path->failed;
    words_set(changes, name, text_view(path));
}

/* Given this variable, torch leaves out its own subfolder for the versions of Python and CUDA. */
static void separate_extensions(const char *root, const word_list *environment, cache_user user,
                                word_list *changes)
{
    text path = {0};
    if (!words_get(environment, "TORCH_EXTENSIONS_DIR") && add_cache_home(environment, &path)) {
        text_add(&path, "/torch_extensions/");
        buildkey_add_cpu(root, &path);
        text_add(&path, "/");
        buildkey_add_torch(environment, user, &path);
        set_path(changes, "TORCH_EXTENSIONS_DIR", &path);
    }
    text_clear(&path);
}

/* Triton loads libraries from its cache, and MIOpen's locks fail on a network's file system. */
static bool suits_caches(const char *folder, bool must_be_local)
{
    static const uint32_t NETWORK_KINDS[] = {
        0x6969,     /* NFS */
        0x0BD00BD0, /* Lustre */
        0x47504653, /* GPFS */
        0x19830326, /* BeeGFS */
    };
    struct statfs system;
    if (access(folder, W_OK | X_OK) != 0 || statfs(folder, &system) != 0)
        return false;
    for (size_t i = 0; must_be_local && i < ARRAY_LENGTH(NETWORK_KINDS); i++) {
        if ((uint32_t)system.f_type == NETWORK_KINDS[i])
            return false;
    }
    return !(system.f_flags & ST_NOEXEC);
}

/* Whoever can write to a cache can run code as its user. */
static bool is_private(const char *folder, bool may_create)
{
    if (may_create)
        mkdir(folder, 0700);
    struct stat facts;
    if (lstat(folder, &facts) != 0)
        return !may_create && errno == ENOENT;
    return S_ISDIR(facts.st_mode) && facts.st_uid == geteuid() && (facts.st_mode & 0777) == 0700;
}

/* Sets *out to this user's folder for this host, if `base` can hold it. */
static bool try_base(const char *base, bool must_be_local, bool may_create, text *out)
{
    if (!base || base[0] != '/' || !suits_caches(base, must_be_local))
        return false;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    for (char *slash = host; (slash = strchr(slash, '/'));)
        *slash = '_';
    text_clear(out);
    text_format(out, "%s/muster-cache-%lld-%s", base, (long long)geteuid(), host);
    return is_private(text_view(out), may_create);
}

static bool find_node_folder(const char *root, const word_list *environment, cache_user user,
                             bool may_create, text *out)
{
    char tmp[PATH_MAX];
    char var_tmp[PATH_MAX];
    snprintf(tmp, sizeof tmp, "%s/tmp", root);
    snprintf(var_tmp, sizeof var_tmp, "%s/var/tmp", root);
    text home = {0};
    add_cache_home(environment, &home);
    /* A container sees the host's /tmp and /var/tmp, but not its TMPDIR. */
    const char *chosen = user.image && user.image[0] ? NULL : words_get(environment, "TMPDIR");
    const char *bases[] = {chosen, tmp, var_tmp, text_view(&home)};
    bool is_found = false;
    for (size_t i = 0; !is_found && i < 2 * ARRAY_LENGTH(bases); i++) {
        bool is_first_round = i < ARRAY_LENGTH(bases);
        is_found = try_base(bases[i % ARRAY_LENGTH(bases)], is_first_round, may_create, out);
    }
    text_clear(&home);
    return is_found;
}

static void set_subfolder(const text *folder, const char *name, const char *variable,
                          bool may_create, word_list *changes)
{
    text path = {0};
    text_format(&path, "%s/%s", text_view(folder), name);
    if (may_create)
        mkdir(text_view(&path), 0700);
    set_path(changes, variable, &path);
    text_clear(&path);
}

void caches_separate(const char *root, const word_list *environment, cache_user user,
                     gpu_vendor vendor, bool may_create, word_list *changes)
{
    separate_extensions(root, environment, user, changes);
    /* Triton's cache follows either of the other two, unless its own variable is set. */
    bool moves_triton = !words_get(environment, "TRITON_CACHE_DIR") &&
                        !words_get(environment, "TRITON_HOME") &&
                        !words_get(environment, "TORCHINDUCTOR_CACHE_DIR");
    bool moves_database = vendor == GPU_AMD && !words_get(environment, "MIOPEN_USER_DB_PATH");
    bool moves_kernels = vendor == GPU_AMD && !words_get(environment, "MIOPEN_CUSTOM_CACHE_DIR");
    text folder = {0};
    if ((moves_triton || moves_database || moves_kernels) &&
        find_node_folder(root, environment, user, may_create, &folder)) {
        if (moves_triton)
            set_subfolder(&folder, "triton", "TRITON_CACHE_DIR", may_create, changes);
        if (moves_database)
            set_subfolder(&folder, "miopen", "MIOPEN_USER_DB_PATH", may_create, changes);
        if (moves_kernels)
            set_subfolder(&folder, "miopen", "MIOPEN_CUSTOM_CACHE_DIR", may_create, changes);
    }
    text_clear(&folder);
}
