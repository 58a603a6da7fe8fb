/* A simulated program, shown to people and to their tools. It has one round, and is no trace. */
#ifndef MUSTER_PIPELINE_PICTURE_H
#define MUSTER_PIPELINE_PICTURE_H

#include "pipeline/verify.h"

typedef struct {
    const muster_program *program;
    const pipeline_timeline *timeline;
} picture;

/* Appends such as "1f1b: 4 stages, 8 micro-batches". */
void picture_add_title(const picture *p, text *out);

/* Appends a sentence on the bubble, without the line's end. */
void picture_add_bubble(const picture *p, text *out);

/* Adds fields to an open JSON object. docs/plan.md lists them. */
void picture_add_json(const picture *p, text *out);

/* Appends whole lines of ASCII. The chart keeps within n_columns, or within 40 if that is more: it
 * is wrapped, or if that would take many lines, shortened. */
void picture_draw_text(const picture *p, int64_t n_columns, text *out);

/* Appends a whole document, which needs no other file. */
void picture_draw_svg(const picture *p, text *out);

#endif
