/* The readers of a configuration's parts. Each takes the checked top level, applies the rules that
 * span several keys, and fills its fields of *config, which the caller frees on failure too. */
#ifndef MUSTER_CONFIG_READ_H
#define MUSTER_CONFIG_READ_H

#include "config/config.h"
#include "config/section.h"

int read_precision(const section *root, muster_config *config);
int read_zero(const section *root, muster_config *config);
int read_optimizer(const section *root, muster_config *config);
int read_scheduler(const section *root, muster_config *config);
int read_monitors(const section *root, muster_config *config);
/* Needs config->n_ranks. */
int read_batch(const section *root, muster_config *config);
void read_draft_batch(const section *root, muster_config *config);

#endif
