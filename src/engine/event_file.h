/* The records of a TensorBoard event file, so that logging needs no Python package.
 *
 * A record is its length (8 bytes), that length's checksum, an Event in protobuf's wire format, and
 * the Event's checksum. Numbers are little-endian, and a checksum is a masked CRC-32C (4 bytes). */
#ifndef MUSTER_ENGINE_EVENT_FILE_H
#define MUSTER_ENGINE_EVENT_FILE_H

#include <stdint.h>

#include "base/text.h"

/* Each appends one record. A file starts with its version. */
void event_file_add_version(text *out, double wall_time_s);
void event_file_add_scalar(text *out, double wall_time_s, const char *tag, float value,
                           int64_t step);

#endif
