/* A finding: one thing that went wrong, in the form that every command prints.
 *
 *   error[illegal-instruction]: rank 5 on nid000002 ran an AVX-512 instruction; ...
 *     in   /home/ada/my_op.so (my_op_step+0x4c)
 *     from train.py:88 in main
 *     fix  ...
 */
#ifndef MUSTER_DIAGNOSE_FINDING_H
#define MUSTER_DIAGNOSE_FINDING_H

#include <stdint.h>

#include "base/text.h"
#include "base/words.h"
#include "diagnose/cause.h"

typedef enum {
    SEVERITY_ERROR,
    SEVERITY_WARNING,
    SEVERITY_NOTE,
} severity;

/* Zeroed, it is an error with nothing said yet. Release it with finding_clear(). */
typedef struct {
    severity severity;
    cause_kind cause;
    muster_error summary;
    word_list evidence; /* lines, each led by its label */
    muster_error fix;
    text details; /* lines too many to end a log with, such as stacks: printed before the rest */
    char host[256];
    bool has_rank;
    int rank;
    muster_error file;
    int64_t line; /* of that file, from 1; 0 if unknown */
} finding;

/* Adds a line of evidence. The label is a word of at most four letters. */
void finding_add_evidence(finding *f, const char *label, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Says where it happened. A rank below 0 is none. */
void finding_place(finding *f, const char *host, int rank);

/* Appends whole lines that are safe on a terminal. A finding with no summary adds nothing. */
void finding_render(const finding *f, text *out);

/* Adds it as an item of a JSON array. */
void finding_write_json(const finding *f, text *json);

/* Fills the zeroed *out. */
void finding_copy(const finding *f, finding *out);

void finding_clear(finding *f);

#endif
