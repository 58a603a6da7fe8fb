/* The messages of Python, torch and the GPU libraries that leave no doubt of their cause. */
#ifndef MUSTER_DIAGNOSE_SYMPTOM_H
#define MUSTER_DIAGNOSE_SYMPTOM_H

#include <stdbool.h>

#include "diagnose/cause.h"

/* CAUSE_UNKNOWN if the message is none of them. */
cause_kind symptom_cause(const char *message);

/* Whether it only says that another rank has gone, or never came. */
bool symptom_is_secondary(const char *message);

/* What to do about a cause; "" if there is no general answer. */
const char *symptom_fix(cause_kind cause, bool is_debugged);

#endif
