/* The site of `muster deepspeed`. DeepSpeed reads a hostfile otherwise than `muster run` does: the
 * file need not exist, a lone host is this one whatever its name, and the hosts may be reached by
 * ssh, by srun or not at all. With no hostfile and no filter, the site is that of `muster run`. */
#ifndef MUSTER_LAUNCH_SITE_DEEPSPEED_H
#define MUSTER_LAUNCH_SITE_DEEPSPEED_H

#include "launch/site.h"

#define DEEPSPEED_HOSTFILE "/job/hostfile"

/* The flags that bear on it, beside those of a site_request. A string not given is NULL. */
typedef struct {
    const char *master_addr, *launcher_arguments;
    bool uses_slurm;
    bool is_forced;  /* --force_multi */
    bool is_by_hand; /* --no_ssh */
    bool has_endpoint, has_venv_script;
} deepspeed_hosts;

/* Whether the path, or for NULL the default one, is something to read. */
bool site_has_hostfile(const char *path);

/* As site_find(). */
int site_find_deepspeeds(const site_request *request, const deepspeed_hosts *d, site *out,
                         muster_error *err);

/* Whether DeepSpeed would send this job to its hosts, rather than run it here. */
bool site_is_sent(const site *s, const deepspeed_hosts *d);

#endif
