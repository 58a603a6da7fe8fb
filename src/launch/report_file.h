/* The file of --report. */
#ifndef MUSTER_LAUNCH_REPORT_FILE_H
#define MUSTER_LAUNCH_REPORT_FILE_H

#include "diagnose/finding.h"

/* Fails if the file could not be written, so that this is known before the job and not after. */
int report_file_check(const char *path, muster_error *err);

/* Writes {"findings": [...]}: the root cause, unless it is empty, and then `earlier`, which is
 * items of JSON. */
int report_file_write(const char *path, const finding *root, const char *earlier,
                      muster_error *err);

#endif
