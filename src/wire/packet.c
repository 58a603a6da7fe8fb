/* A number is 8 bytes, the lowest first. Bytes follow their count, and end with a NUL. */
#include "wire/packet.h"

#include <limits.h>
#include <string.h>

void packet_put_number(text *body, int64_t number)
{
    char bytes[8];
    for (int i = 0; i < 8; i++)
        bytes[i] = (char)((uint64_t)number >> 8 * i);
    text_append(body, bytes, sizeof bytes);
}

void packet_put_bytes(text *body, const char *bytes, size_t n_bytes)
{
    packet_put_number(body, (int64_t)n_bytes);
    text_append(body, bytes, n_bytes);
    text_append(body, "", 1);
}

void packet_put_string(text *body, const char *string)
{
    packet_put_bytes(body, string, string ? strlen(string) : 0);
}

void packet_put_words(text *body, const word_list *w)
{
    body->failed |= w->failed;
    packet_put_number(body, w->count);
    for (int i = 0; i < w->count; i++)
        packet_put_string(body, w->items[i]);
}

static const char *take(packet *p, size_t n_bytes)
{
    p->is_bad |= n_bytes > p->n_left;
    if (p->is_bad)
        return NULL;
    p->next += n_bytes;
    p->n_left -= n_bytes;
    return p->next - n_bytes;
}

int64_t packet_get_number(packet *p)
{
    const char *bytes = take(p, 8);
    uint64_t number = 0;
    for (int i = 0; bytes && i < 8; i++)
        number |= (uint64_t)(unsigned char)bytes[i] << 8 * i;
    return (int64_t)number;
}

int packet_get_int(packet *p, int low, int high)
{
    int64_t number = packet_get_number(p);
    p->is_bad |= number < low || number > high;
    return p->is_bad ? low : (int)number;
}

const char *packet_get_bytes(packet *p, size_t *n_bytes)
{
    size_t n = (size_t)packet_get_int(p, 0, INT_MAX);
    const char *bytes = take(p, n + 1);
    p->is_bad |= bytes && bytes[n] != '\0';
    *n_bytes = p->is_bad ? 0 : n;
    return p->is_bad ? "" : bytes;
}

const char *packet_get_string(packet *p)
{
    size_t n_bytes = 0;
    return packet_get_bytes(p, &n_bytes);
}

void packet_get_words(packet *p, word_list *out)
{
    for (int n = packet_get_int(p, 0, INT_MAX); n > 0; n--) {
        const char *word = packet_get_string(p);
        if (p->is_bad)
            return;
        words_add(out, word);
    }
    p->is_bad |= out->failed;
}
