/* The body of a message: numbers and strings, read back in the order in which they were put. */
#ifndef MUSTER_WIRE_PACKET_H
#define MUSTER_WIRE_PACKET_H

#include <stdint.h>

#include "base/text.h"
#include "base/words.h"

void packet_put_number(text *body, int64_t number);
void packet_put_bytes(text *body, const char *bytes, size_t n_bytes);
/* NULL is put as "". */
void packet_put_string(text *body, const char *string);
void packet_put_words(text *body, const word_list *w);

/* A message being read. Any bytes are safe: past the end, or on nonsense, `is_bad` turns true and
 * each call gives its least value. Strings are terminated, and point into the message. */
typedef struct {
    int kind; /* 0 to 255 */
    const char *next;
    size_t n_left;
    bool is_bad;
} packet;

int64_t packet_get_number(packet *p);
/* A number outside low..high is nonsense. */
int packet_get_int(packet *p, int low, int high);
const char *packet_get_bytes(packet *p, size_t *n_bytes);
const char *packet_get_string(packet *p);
/* Adds to *out. */
void packet_get_words(packet *p, word_list *out);

#endif
