/* For tools that go through all checkpoints of a folder, an archive or a file of several saves. */
#ifndef SD_TOOLS_MEMBERS_H
#define SD_TOOLS_MEMBERS_H

#include "common/cli.h"

/* *out is NULL if --member chose one, and for a pipe, which can be read only once. */
sd_status list_members(sd_contents **out, const char *input, sd_error *err);

size_t count_checkpoints(const sd_contents *contents);

/* NULL if there is none. */
const sd_member *usual_member(const sd_contents *contents);

/* Whether a part that a member's checkpoint did not read is itself among the contents, or holds
 * some of them. Then it gets its own turn. contents may be NULL. */
bool is_listed(const sd_contents *contents, const sd_member *member, const sd_omission *unread);

/* cli_open() with this member in place of --member's. It may be NULL. */
sd_status open_member(sd_checkpoint **out, const char *file, const char *member, sd_error *err);

/* The file's name, with the member that cli.open has. It is not yet safe to print. */
const char *member_label(const char *file);

/* The line above a report on one of several members. */
void print_member_heading(const char *name, bool is_first);

/* As report_error(), with the member's name. It writes JSON only if the error ends the document. */
void report_member_error(const char *name, const sd_error *err, bool ends_document);

/* The checkpoints of two inputs that are compared with each other. */
typedef struct member_pair {
    const sd_member *sides[2];
} member_pair;

typedef struct member_pairs {
    sd_contents *contents[2];
    member_pair *items; /* the usual ones first, and then those that have one name in both */
    size_t count;
    bool *paired[2]; /* by index in contents */
} member_pairs;

/* Finds no pairs if an input cannot be listed by list_members(). Free them whatever the result. */
sd_status pair_members(member_pairs *pairs, char *const inputs[2], sd_error *err);
void member_pairs_free(member_pairs *pairs);

#endif
