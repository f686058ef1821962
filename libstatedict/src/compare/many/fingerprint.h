/* The bytes of a fingerprint, with little-endian numbers:
 *
 *     "sdprint3"  u8 is_listing  item...  SHA-256 of all before
 *     item:  u16 flags  u32 depth  u32 repeat  key  bare  exact key  wrappers  description  digest
 *
 * The five texts each follow their u32 size. The steps of the selection come first, then the
 * selected value at depth 0, then all within it, depth first. */
#ifndef SD_COMPARE_MANY_FINGERPRINT_H
#define SD_COMPARE_MANY_FINGERPRINT_H

#include "compare/digest.h"

enum {
    SD_ITEM_STEP = 1,      /* of the selection's path; only its key has meaning */
    SD_ITEM_CONTAINER = 2, /* its members follow, and its digest covers only its type */
    SD_ITEM_TENSOR = 4,
    SD_ITEM_IGNORED = 8,
    SD_ITEM_MAY_DRIFT = 32,    /* see sd_may_drift() */
    SD_ITEM_EXCUSED = 16,      /* a tensor whose values do not count */
    SD_ITEM_SHOWN = 64,        /* it is no hidden member */
    SD_ITEM_PLACEHOLDER = 128, /* see sd_is_placeholder() */
    SD_ITEM_HIDDEN_KIND = 256, /* of a container, shifted left by its sd_hidden_kind */
    SD_ITEM_SLICE = 8192,      /* its exact key is its place; see compare/slices.h */
};

typedef struct sd_fingerprint_item {
    uint16_t flags;
    uint32_t depth;
    uint32_t repeat;   /* tells apart the members of one container that have the same bare key */
    sd_text key;       /* from sd_item_spell_key() */
    sd_text bare;      /* the same without wrappers; empty if there are none */
    sd_text exact_key; /* tells apart keys that a listing cannot hold; else empty */
    sd_text wrappers;  /* then a NUL, and the key up to the last of them */
    sd_text description;
    sd_digest digest;
} sd_fingerprint_item;

static inline sd_text sd_item_bare_key(const sd_fingerprint_item *item)
{
    return item->bare.size > 0 ? item->bare : item->key;
}

void sd_fingerprint_start(sd_buffer *bytes, bool is_listing);

/* The digest is the last of the bytes that it adds. */
void sd_fingerprint_add(sd_buffer *bytes, const sd_fingerprint_item *item);
sd_status sd_fingerprint_seal(sd_buffer *bytes, sd_error *err);

/* Checks the whole, and gives the bytes of the items. */
sd_status sd_fingerprint_open(sd_text *items, bool *is_listing, sd_text bytes, sd_error *err);

/* Takes an item from the start of *items. False at their end. */
bool sd_fingerprint_next(sd_fingerprint_item *item, sd_text *items);

/* Spell and read a key that sd_listed_value() gave. NULL if memory ran out. */
sd_text sd_item_spell_key(sd_arena *arena, const sd_node *key);
sd_node *sd_item_read_key(sd_graph *graph, sd_text key);

#endif
