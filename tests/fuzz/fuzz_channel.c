/* Any stream gives the same messages however it is cut, and they are the stream's own bytes. Any
 * body is safe to read, and one that is not bad is what would have been put. */
#include "fuzz.h"

#include <unistd.h>

#include "base/array.h"
#include "wire/channel.h"

/* The kind's pairs of bits choose four fields. */
static void check_body(packet p)
{
    const char *start = p.next;
    text again = {0};
    for (int shift = 0; shift < 8; shift += 2) {
        int field = p.kind >> shift & 3;
        size_t n_bytes = 0;
        word_list words = {0};
        if (field == 0) {
            packet_put_number(&again, packet_get_number(&p));
        } else if (field == 1) {
            int number = packet_get_int(&p, -1, 1000);
            HOLDS(number >= -1 && number <= 1000);
            packet_put_number(&again, number);
        } else if (field == 2) {
            const char *bytes = packet_get_bytes(&p, &n_bytes);
            HOLDS(bytes[n_bytes] == '\0');
            packet_put_bytes(&again, bytes, n_bytes);
        } else {
            /* A word ends at its first NUL, so it may not be put back the same. */
            const char *before = p.next;
            packet_get_words(&p, &words);
            HOLDS((size_t)words.count <= (size_t)(p.next - before));
            text_append(&again, before, (size_t)(p.next - before));
        }
        words_clear(&words);
    }
    HOLDS(p.is_bad || (again.n_bytes == (size_t)(p.next - start) &&
                       memcmp(text_view(&again), start, again.n_bytes) == 0));
    text_clear(&again);
}

/* Returns the messages that came out, framed again. */
static text pass_through(const text *stream, size_t n_at_once, bool is_announced)
{
    int in[2], out[2];
    HOLDS(pipe(in) == 0 && pipe(out) == 0);
    channel *c = channel_open(in[0], out[1]);
    if (is_announced)
        channel_await_announcement(c);
    for (size_t i = 0; i < stream->n_bytes && !channel_ending(c); i += n_at_once) {
        int64_t n_bytes = min_i64((int64_t)n_at_once, (int64_t)(stream->n_bytes - i));
        HOLDS(write(in[1], stream->bytes + i, (size_t)n_bytes) == n_bytes);
        channel_serve(c, (struct pollfd[]){{.revents = POLLIN}, {0}});
    }
    close(in[1]);
    text framed = {0};
    for (packet p; channel_await(c, &p, -1);) {
        check_body(p);
        char header[] = {(char)p.n_left, (char)(p.n_left >> 8), 0, 0, (char)p.kind};
        text_append(&framed, header, sizeof header);
        text_append(&framed, p.next, p.n_left);
    }
    HOLDS(channel_ending(c) && is_safe_to_print(channel_ending(c), ""));
    channel_close(c);
    close(out[0]);
    return framed;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    if (n_bytes == 0 || n_bytes > 4096)
        return 0;
    text stream = {0};
    text_append(&stream, (const char *)data + 1, n_bytes - 1);
    check_body((packet){.kind = data[0], .next = stream.bytes, .n_left = stream.n_bytes});
    bool is_announced = data[0] & 1;
    text whole = pass_through(&stream, n_bytes, is_announced);
    text cut = pass_through(&stream, 1 + n_bytes / 16 + data[0] / 16, is_announced);
    HOLDS(whole.n_bytes == cut.n_bytes);
    HOLDS(memcmp(text_view(&whole), text_view(&cut), cut.n_bytes) == 0);
    const char *found = memmem(stream.bytes, stream.n_bytes, text_view(&cut), cut.n_bytes);
    HOLDS(is_announced ? found != NULL : found == stream.bytes);
    text_clear(&stream);
    text_clear(&whole);
    text_clear(&cut);
    return 0;
}
