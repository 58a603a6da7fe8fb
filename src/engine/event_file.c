#include "engine/event_file.h"

#include <string.h>

/* A field's first byte: its number in tensorboard's event.proto or summary.proto, then its type. */
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
};

static void add_fixed(text *out, uint64_t number, int n_bytes)
{
    for (int i = 0; i < n_bytes; i++)
        text_append(out, &(char){(char)(number >> 8 * i)}, 1);
}

static void add_varint(text *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        add_fixed(out, number | 0x80, 1);
    add_fixed(out, number, 1);
}

static void add_bytes(text *out, int field, const char *bytes, size_t n_bytes)
{
    add_varint(out, (uint64_t)field);
    add_varint(out, n_bytes);
    text_append(out, bytes, n_bytes);
}

/* Empties the message. */
static void add_message(text *out, int field, text *message)
{
    add_bytes(out, field, text_view(message), message->n_bytes);
    out->failed |= message->failed;
    text_clear(message);
}

/* Records are a few dozen bytes, so a bit at a time will do. */
static uint32_t checksum(const char *bytes, size_t n_bytes)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < n_bytes; i++) {
        crc ^= (unsigned char)bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

/* Empties the part. */
static void add_checked(text *out, text *part)
{
    text_append(out, text_view(part), part->n_bytes);
    add_fixed(out, checksum(text_view(part), part->n_bytes), 4);
    out->failed |= part->failed;
    text_clear(part);
}

static void add_record(text *out, text *event)
{
    text length = {0};
    add_fixed(&length, event->n_bytes, 8);
    add_checked(out, &length);
    add_checked(out, event);
}

static text start_event(double wall_time_s)
{
    uint64_t bits = 0;
    memcpy(&bits, &wall_time_s, sizeof bits);
    text event = {0};
    add_varint(&event, EVENT_WALL_TIME);
    add_fixed(&event, bits, 8);
    return event;
}

void event_file_add_version(text *out, double wall_time_s)
{
    static const char VERSION[] = "brain.Event:2";
    text event = start_event(wall_time_s);
    add_bytes(&event, EVENT_FILE_VERSION, VERSION, sizeof VERSION - 1);
    add_record(out, &event);
}

void event_file_add_scalar(text *out, double wall_time_s, const char *tag, float value,
                           int64_t step)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    text scalar = {0};
    add_bytes(&scalar, VALUE_TAG, tag, strlen(tag));
    add_varint(&scalar, VALUE_SIMPLE);
    add_fixed(&scalar, bits, 4);
    text summary = {0};
    add_message(&summary, SUMMARY_VALUE, &scalar);
    text event = start_event(wall_time_s);
    add_varint(&event, EVENT_STEP);
    add_varint(&event, (uint64_t)step);
    add_message(&event, EVENT_SUMMARY, &summary);
    add_record(out, &event);
}
