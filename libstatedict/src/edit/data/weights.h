/* The entries of one state dict while an edit changes their keys and tensors. Nothing reaches the
 * checkpoint before sd_weights_close().
 *
 * A failed allocation sticks and is reported there, so most functions here cannot fail. */
#ifndef SD_EDIT_DATA_WEIGHTS_H
#define SD_EDIT_DATA_WEIGHTS_H

#include "edit/edit.h"
#include "tensor/lazy/pool.h"
#include "view/quantized.h"

typedef struct sd_named {
    sd_text key;             /* followed by a NUL; NULL data once it is removed */
    const sd_tensor *tensor; /* NULL unless it is strided, has data and is not quantized */
    const char *how;         /* the tensor was changed; NULL if it was not */
    bool is_lossy;           /* any of those changes */
    bool is_fixed;           /* it is not the model's, or its key is no string */
    unsigned depth;          /* how many changes its tensor went through */
    sd_text old_key;
    sd_node *key_node; /* like value, as the dict has it; NULL for a new entry */
    sd_node *value;
    sd_quantized_part part;
    /* For a tied name that the file does not store. It is stored once the two differ. */
    const struct sd_named *alias_of;
    struct sd_named *next;
} sd_named;

typedef SD_VECTOR(sd_named *) sd_named_list;

typedef struct sd_weights {
    const sd_checkpoint *checkpoint;
    const sd_container *container;
    sd_pool pool;
    sd_named head;
    sd_named_list all;
    sd_map by_key;            /* to an index in all */
    char context[400];        /* for errors, such as a recipe's step; may be empty */
    bool has_table_of_scales; /* beside the state dict */
    bool changed;
    bool out_of_memory;
} sd_weights;

/* Call sd_weights_close() or sd_weights_free() afterwards. */
void sd_weights_open(sd_weights *w, const sd_containers *containers, const sd_container *container);

/* The same for the only model among the containers. */
sd_status sd_weights_open_model(sd_weights *w, sd_containers *containers, sd_error *err);

/* Drafts and logs the changes if status is SD_OK, frees w, and returns the final status. */
sd_status sd_weights_close(sd_weights *w, sd_edit *edit, sd_status status, sd_error *err);

/* For weights that were only read. Returns status, unless memory ran out. */
sd_status sd_weights_free(sd_weights *w, sd_status status, sd_error *err);

/* The model's entries in order: the first after NULL, and NULL after the last. */
sd_named *sd_weights_next(sd_weights *w, const sd_named *entry);

/* Joins two texts, for as long as w lives. */
sd_text sd_weights_text(sd_weights *w, sd_text stem, const char *ending);

/* The model's entry whose key is stem and ending; NULL if there is none. */
sd_named *sd_weights_find(sd_weights *w, sd_text stem, const char *ending);

/* A new entry without a key, after another or else at the end. NULL if memory ran out. */
sd_named *sd_weights_add(sd_weights *w, sd_named *after);

/* Adds a name for the tensor of another entry. */
sd_named *sd_weights_add_alias(sd_weights *w, const sd_named *of, sd_text key);

void sd_weights_remove(sd_weights *w, sd_named *entry);

/* Gives an entry a key that outlives w, in place of any that it has. Refused if that is taken. */
sd_status sd_weights_rename(sd_weights *w, sd_named *entry, sd_text key, sd_error *err);

/* A NULL tensor means that memory ran out. how is a constant, for the log. */
sd_status sd_weights_set(sd_weights *w, sd_named *entry, const sd_tensor *tensor, const char *how,
                         sd_error *err);

/* Fails for one rank's file whose slices look like whole tensors. */
sd_status sd_need_whole_model(const sd_checkpoint *checkpoint, sd_error *err);

/* Fails unless the entry has a tensor; the second also unless that has 16, 32 or 64-bit floats. */
sd_status sd_weights_need_tensor(const sd_weights *w, const sd_named *entry, sd_error *err);
sd_status sd_weights_need_floats(const sd_weights *w, const sd_named *entry, sd_error *err);

void sd_weights_fill_error(const sd_weights *w, sd_error *err, sd_status status, const char *advice,
                           const char *format, ...) SD_PRINTF(5);

/* "file: context: message". Yields status. */
#define sd_weights_fail(w, err, status, advice, ...) \
    (sd_weights_fill_error(w, err, status, advice, __VA_ARGS__), (sd_status)(status))

/* "'key' [2, 3]", for messages. */
sd_path_label sd_named_label(sd_text key, const sd_tensor *tensor);
#define SD_LABEL(entry) sd_named_label((entry)->key, (entry)->tensor).text

#endif
