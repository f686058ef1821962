/* A pairing of modules, as what it means for each key. */
#ifndef SD_FIT_LINKS_H
#define SD_FIT_LINKS_H

#include "fit/infer/modules.h"

typedef struct sd_key_link {
    const sd_module_member *member;
    const sd_module *module;
    const sd_module_member *target; /* that a rename makes it, whatever its shape; or NULL */
    bool is_renumbered; /* on the order of its layer's number alone, which no shape bears out */
    bool loads;         /* the target can take it */
} sd_key_link;

typedef struct sd_links {
    const sd_pairing *pairing;
    sd_key_link *items; /* one for each of the source's keys, in the order of their modules */
    size_t count;
    size_t loaded;
    bool *is_filled; /* by the target's slot */
    bool has_transposed;
} sd_links;

/* Call sd_links_free() afterwards. False if memory ran out. */
bool sd_find_links(sd_links *links, const sd_pairing *pairing);
void sd_links_free(sd_links *links);

/* Whether the key stays in the result. */
bool sd_link_is_kept(const sd_links *links, const sd_key_link *link);

bool sd_link_is_transposed(const sd_key_link *link);

/* Whether it is a square weight in a numbered layer, of a file that has others transposed. */
bool sd_link_may_be_transposed(const sd_links *links, const sd_key_link *link);

/* The fused module's member that a part's member belongs to, or the other way round. */
const sd_module_member *sd_like_member(const sd_module *module, const sd_module_member *member);

/* obstacles.c: fills err and returns true if the rules would change what a weight means. */
bool sd_find_obstacle(sd_error *err, const sd_links *links, const char *file);

/* remarks.c */

typedef struct sd_remarks {
    SD_VECTOR(sd_remark) list;
    sd_arena arena;
} sd_remarks;

/* False if memory ran out. */
bool sd_find_remarks(sd_remarks *remarks, const sd_links *links, bool has_optimizer);

/* Whether one side has Llama's own wq and wk, and the other transformers' q_proj and k_proj. */
bool sd_link_needs_rope(const sd_key_link *link);

/* draft.c: appends a recipe's JSON. */
void sd_write_draft(sd_buffer *out, const sd_links *links);

#endif
