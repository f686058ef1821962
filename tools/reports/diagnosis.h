/* Reports of what is wrong with a file. */
#ifndef SD_TOOLS_REPORTS_DIAGNOSIS_H
#define SD_TOOLS_REPORTS_DIAGNOSIS_H

#include "common/json.h"

/* A set of sd_damage_kind. */
typedef unsigned damage_kinds;

#define KIND(kind) (1U << (kind))

/* Diagnoses an input with the selection, limits and threads that the options set. */
sd_status diagnose(sd_diagnosis **out, const char *file, bool finite, sd_error *err);

size_t count_damage(const sd_diagnosis *diagnosis, damage_kinds kinds);

/* A heading, then the paths, with each reason once above those that share it. Prints
 * nothing if there are none. */
void print_damage(const sd_diagnosis *diagnosis, sd_damage_kind kind, const char *heading);

/* "  LABEL  text", wrapped. */
void print_fact(const char *label, const char *text);

/* Remarks, as warnings on stderr. */
void warn_of_remarks(const sd_diagnosis *diagnosis, const char *file);

/* A list of {"path", "kind", "reason"}. */
json_t *damage_as_json(const sd_diagnosis *diagnosis, damage_kinds kinds);

#endif
