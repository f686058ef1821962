/* Reports of how a checkpoint fits a model, and of the rules that make it fit. */
#ifndef SD_TOOLS_REPORTS_FIT_H
#define SD_TOOLS_REPORTS_FIT_H

#include "common/command.h"
#include "common/json.h"

void print_fit(sd_fit *fit);

/* A field that lists the keys of one kind of misfit. */
void misfits_as_json(const char *name, const sd_fit *fit, sd_misfit_kind kind);

/* The verdict, the three lists and the totals. */
void fit_as_json(const sd_fit *fit);

/* A line for each rule, up to most. */
void print_rules(const sd_rules *rules, size_t most);
json_t *rules_as_json(const sd_rules *rules);

/* Shows readings that fit equally, or makes the field "readings" of them. Each gets a command if
 * there is a start for it, which is followed by the rules and then by end. */
void report_readings(const sd_readings *readings, const char *start, const char *end);

/* Shows what rules cannot express, or makes the field "remarks" of it. */
void report_remarks(const sd_readings *readings, const char *input);

/* Adds the rules as the options of sd-rename. */
void command_add_rules(command *line, const sd_rules *rules);

#endif
