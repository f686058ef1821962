/* A state dict as keys and shapes alone. It describes both what a model needs and what a file has.
 */
#ifndef SD_FIT_NEEDS_H
#define SD_FIT_NEEDS_H

#include "base/map.h"
#include "base/memory.h"

#include <statedict/fit.h>

typedef enum sd_slot_kind {
    SD_SLOT_TENSOR,
    SD_SLOT_META,      /* a tensor without data */
    SD_SLOT_SPARSE,    /* or of any other layout than strided */
    SD_SLOT_QUANTIZED, /* a tensor that only its like can take */
    SD_SLOT_OPAQUE,    /* extra state, or a tensor of a class whose shape we cannot tell */
    SD_SLOT_OTHER      /* no tensor at all */
} sd_slot_kind;

typedef struct sd_slot {
    sd_text key; /* followed by a NUL */
    const int64_t *shape;
    uint64_t elements;
    /* 1 + the position of the first slot that is the same tensor; 0 if it is the first. */
    uint32_t tie;
    sd_dtype dtype : 8; /* SD_DTYPE_NONE if it is not known */
    sd_slot_kind kind : 8;
    uint8_t rank;
    bool is_subclass : 1;
    bool is_slice : 1;
    bool is_placeholder : 1;
} sd_slot;

struct sd_needs {
    SD_VECTOR(sd_slot) slots;
    sd_map index;      /* key to position; empty after sd_needs_borrow() */
    sd_map versions;   /* a module's path to its version in _metadata, if above 1 */
    bool only_tensors; /* its source could not have told of any other value */
    size_t hidden_weights;
    const char *selection; /* both as in sd_fit_summary */
    bool needs_extraction;
    bool is_borrowed; /* its keys and shapes are a checkpoint's own */
    sd_arena arena;
};

/* As sd_needs_from_checkpoint(), but valid only as long as the checkpoint. */
sd_status sd_needs_borrow(sd_needs **out, const sd_checkpoint *checkpoint, const char *selection,
                          sd_error *err);

/* Adds the keys of the slots that the index does not have yet. False if memory ran out. */
bool sd_index_slots(sd_map *index, const sd_needs *needs);

static inline bool sd_slot_has_shape(const sd_slot *slot)
{
    return slot->kind <= SD_SLOT_QUANTIZED;
}

/* Whether load_state_dict() can copy a value into the place that needs one. */
bool sd_slot_accepts(const sd_slot *needed, const sd_slot *value);

/* Whether a value is an oblong matrix that would fit if it were transposed. */
bool sd_slot_is_transposed(const sd_slot *needed, const sd_slot *value);

/* Whether a value is not the tensor that a plain model needs, but one rank's share of it. */
static inline bool sd_slot_is_partial(const sd_slot *slot)
{
    return slot->is_slice || slot->is_placeholder;
}

/* Whether FSDP made this tensor by joining many. */
bool sd_is_flat_parameter(const sd_slot *slot);

/* Says for each need which of the values load_state_dict() would offer it, or SD_ABSENT.
 * False if memory ran out. */
bool sd_find_sources(size_t *sources, const sd_needs *needs, const sd_needs *values);

/* Whether a model might take a value that its needs do not mention. */
bool sd_may_be_unlisted(const sd_needs *needs, const sd_slot *value);

#endif
