/* Cuts a key into the path of its module and the part that its tensor plays there. */
#ifndef SD_FIT_INFER_MEMBERS_H
#define SD_FIT_INFER_MEMBERS_H

#include "fit/needs.h"

typedef enum sd_member_kind {
    SD_MEMBER_WEIGHT,    /* or a tensor with a name of its own, which is a module to itself */
    SD_MEMBER_ENCODED,   /* what a weight is computed from, such as weight_orig */
    SD_MEMBER_BIAS,      /* or a running statistic */
    SD_MEMBER_FURTHER,   /* such as an LSTM's weight_ih_l0 */
    SD_MEMBER_COMPANION, /* a mask, a magnitude or a scale */
    SD_MEMBER_ADAPTER,
    SD_MEMBER_OPTIONAL /* the module computes the same without it */
} sd_member_kind;

typedef struct sd_module_member {
    const sd_slot *slot;
    sd_text module; /* the start of the key */
    sd_text part;   /* in one spelling: gamma is "weight" */
    sd_member_kind kind;
} sd_module_member;

/* One for each slot, sorted by module and then by part. Numbers in a module's path are in numeric
 * order, and a module comes right before those within it. NULL if memory ran out. */
sd_module_member *sd_find_members(const sd_needs *side, sd_arena *arena);

/* That order of paths. */
int sd_compare_paths(sd_text a, sd_text b);

int sd_compare_texts(sd_text a, sd_text b);

/* Takes the text up to the next dot, and the dot. */
sd_text sd_take_component(sd_text *rest);

static inline bool sd_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The place of the first digit, or the text's size. */
static inline size_t sd_find_digit(sd_text text)
{
    size_t at = 0;
    while (at < text.size && !sd_is_digit(text.data[at]))
        at++;
    return at;
}

/* The first run of digits; empty if there is none. */
static inline sd_text sd_first_number(sd_text text)
{
    sd_text rest = sd_text_from(text, sd_find_digit(text));
    size_t size = 0;
    while (size < rest.size && sd_is_digit(rest.data[size]))
        size++;
    return (sd_text){rest.data, size};
}

static inline bool sd_has_digits(sd_text text)
{
    return sd_find_digit(text) < text.size;
}

static inline bool sd_is_number(sd_text text)
{
    return sd_text_to_number(text, &(uint64_t){0});
}

#endif
