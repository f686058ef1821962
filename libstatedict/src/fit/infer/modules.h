/* The two state dicts as trees of modules, and which modules have been paired so far.
 *
 * A failed allocation sticks in out_of_memory, so the steps of the search cannot fail. */
#ifndef SD_FIT_INFER_MODULES_H
#define SD_FIT_INFER_MODULES_H

#include "fit/infer/members.h"

enum { SD_SOURCE, SD_TARGET };

/* Equal things have equal numbers on both sides. 0 stands for none. */
typedef uint32_t sd_id;

/* A path that some module's path starts with. The first is the empty one. */
typedef struct sd_module_branch {
    sd_text path;
    sd_id word; /* its last component */
    uint32_t depth;
    size_t parent;
    uint32_t first; /* the modules within it */
    uint32_t end;
} sd_module_branch;

/* Why two modules are paired, from the strongest reason to the weakest. */
typedef enum sd_reason {
    SD_UNPAIRED,
    SD_BY_NAME,
    SD_BY_TERMS, /* words such as "query" tell it from others of its shape */
    SD_BY_SHAPE,
    SD_BY_ORDER,
    SD_BY_CHOICE,
    SD_BY_FUSION /* one side has it in parts, so no rename will do */
} sd_reason;

typedef struct sd_module {
    const sd_module_member *members;
    const sd_module_member *weight; /* plain or encoded; may be NULL */
    const sd_module_member *bias;
    struct sd_module *partner;   /* of a fused module, the first part */
    struct sd_module *next_part; /* of the same fused module */
    uint32_t count;              /* of members */
    uint32_t branch;
    uint32_t position; /* in the file */
    sd_id signature;   /* its parts and their shapes */
    sd_id transposed;  /* the same with the weight transposed; 0 unless that is an oblong matrix */
    sd_id family;      /* its path without any numbers, and its parts and their ranks */
    sd_id role;        /* the same, but with the last number */
    sd_id series;      /* its path up to its first number */
    uint32_t twin_depth; /* of the copy of a paired branch that it lies in; 0 if none */
    uint8_t reason;      /* an sd_reason */
    bool is_layer;       /* it has a weight by that name, and so is no mere buffer */
    bool is_shifted;     /* its number is another layer's on the other side */
    bool is_withheld;    /* from being paired by its shape */
} sd_module;

typedef struct sd_module_tree {
    const sd_needs *slots;
    SD_VECTOR(sd_module) modules; /* in the order of their paths */
    SD_VECTOR(sd_module_branch) branches;
    size_t last_place; /* where sd_find_module() ended */
} sd_module_tree;

typedef struct sd_pairing {
    sd_module_tree sides[2];
    sd_map ids;
    sd_arena arena;
    bool by_order;
    bool is_foreign;       /* names paired little, so that a different name means nothing */
    uint64_t choices_left; /* the reading's number, with a digit for each choice to come */
    uint64_t readings;     /* the product of the options at each choice so far */
    sd_map disordered;     /* pairs of families or series that number their modules differently */
    bool out_of_memory;
} sd_pairing;

/* Call sd_pairing_free() afterwards. */
void sd_pairing_start(sd_pairing *p, const sd_needs *values, const sd_needs *needs);
void sd_pairing_free(sd_pairing *p);

/* Frees all but the members, which are enough to spell the last reading. */
void sd_pairing_end_search(sd_pairing *p);

/* The number of some bytes within a table, which are copied to the arena if they are new. Numbers
 * count from 1. */
sd_id sd_number_in(sd_pairing *p, sd_map *table, sd_arena *arena, const void *data, size_t size);

/* NULL if the tree has no module with this path. */
sd_module *sd_find_module(sd_module_tree *tree, sd_text path);

/* Zeroed; NULL if memory ran out, now or before. */
void *sd_pairing_alloc(sd_pairing *p, sd_arena *arena, size_t count, size_t size);

/* Which of several options this reading takes. */
size_t sd_choose(sd_pairing *p, size_t options);

static inline void sd_pair(sd_module *source, sd_module *target, sd_reason reason)
{
    source->partner = target;
    source->reason = (uint8_t)reason;
    if (target->partner)
        return;
    target->partner = source;
    target->reason = (uint8_t)reason;
}

static inline bool sd_is_open(const sd_module *module)
{
    return !module->partner && !module->twin_depth && !module->is_shifted;
}

/* Whether it has one partner, as a whole. */
static inline bool sd_is_matched(const sd_module *module)
{
    return module->partner && module->reason != SD_BY_FUSION;
}

static inline sd_text sd_module_path(const sd_module *module)
{
    return module->members->module;
}

/* The last component of its path that is no number. */
sd_text sd_module_name(const sd_module *module);

/* For each member of a source module, sets its counterpart in the target module, or NULL. Returns
 * how many of them fit. counterparts may be NULL. */
size_t sd_match_members(const sd_module_member **counterparts, const sd_module *source,
                        const sd_module *target);

#endif
