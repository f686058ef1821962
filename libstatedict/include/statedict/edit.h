/* Change the prefixes and devices of a checkpoint. A save keeps all that an edit did not touch.
 * After any failure but SD_ERR_MEMORY and SD_ERR_LIMIT the checkpoint is as it was. */
#ifndef STATEDICT_EDIT_H
#define STATEDICT_EDIT_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

/* What an edit did. "from", "to", "count" and "total" are the fields of its sd_change. */
typedef enum sd_change_kind {
    SD_CHANGE_RENAMED = 1,         /* the key "from" became "to" */
    SD_CHANGE_RENAMED_NAME = 2,    /* the same, for a name in an optimizer or of a tied weight */
    SD_CHANGE_MERGED = 3,          /* "from" was dropped: the earlier key "to" has the same bits */
    SD_CHANGE_UNWRAPPED = 4,       /* an object of class "from" became the model that it wraps */
    SD_CHANGE_WRAPPED = 5,         /* a whole model was wrapped in the class "to" */
    SD_CHANGE_MOVED = 6,           /* "count" storages went from one device tag to another */
    SD_CHANGE_PARTIAL = 7,         /* warning: only "count" of "total" tensors had the prefix */
    SD_CHANGE_MODEL_KEPT = 8,      /* warning: a whole model keeps "from", which is a real child */
    SD_CHANGE_UNUSED_MAPPING = 9,  /* warning: nothing is on the device "from" */
    SD_CHANGE_DROPPED = 10,        /* the key "from" was removed, with its value */
    SD_CHANGE_METADATA = 11,       /* module paths in the dict's _metadata were renamed */
    SD_CHANGE_UNUSED_RULE = 12,    /* warning: the pattern or glob "from" matched no key */
    SD_CHANGE_EXTRACTED = 13,      /* "count" entries became the root; "from": the model's class */
    SD_CHANGE_LEFT_OUT = 14,       /* the key "from" is gone; "to": why, if it was the model's */
    SD_CHANGE_MADE_PLAIN = 15,     /* the tensor "from" lost its class or attributes */
    SD_CHANGE_CAST = 16,           /* "count" tensors went from one dtype to another */
    SD_CHANGE_QUANTIZED_KEPT = 17, /* warning: "count" quantized weights and scales were not cast */
    SD_CHANGE_REARRANGED = 18, /* the tensor "from" has others' elements, moved by the step "to" */
    SD_CHANGE_COMPUTED = 19,   /* the tensor "from" has new values; "to" says how, such as "LoRA" */
    SD_CHANGE_GUESSED = 20,    /* warning: a recipe's step "count" is a guess; "from": its text */
    SD_CHANGE_ROUNDED_AWAY = 21, /* warning: the dtype "to" hides "count" of "total" updates */
    SD_CHANGE_OUTDATED = 22      /* warning: "from" does not match the new weights; "to": why */
} sd_change_kind;

typedef struct sd_change {
    sd_change_kind kind;
    const sd_path *path; /* of the dict or model */
    const char *from;    /* safe to print, as is "to"; either may be empty */
    const char *to;
    uint64_t count;
    uint64_t total;
} sd_change;

/* A log that edits append to. Free it before their checkpoint. */
typedef struct sd_changes sd_changes;

SD_API sd_status sd_changes_new(sd_changes **out, sd_error *err);
SD_API void sd_changes_free(sd_changes *changes);
SD_API size_t sd_changes_count(const sd_changes *changes);

/* NULL past the end. Lent until the log grows or is freed. */
SD_API const sd_change *sd_changes_at(const sd_changes *changes, size_t index);

/* Whether the logged edits changed anything. Warnings do not count. */
SD_API bool sd_changes_alter(const sd_changes *changes);
/* Whether the logged edits cannot be undone: something was dropped or made plain, a cast lost
 * precision, or a prefix was stripped from only some keys. Ask before saving in place. */
SD_API bool sd_changes_lose_data(const sd_changes *changes);

/* Call this before saving in place. It fails with SD_CAUSE_LONE_SHARD if the checkpoint is one file
 * with a shard's name, such as model-00001-of-00003.safetensors, and the logged edits renamed or
 * dropped keys. The index beside it would then be wrong. */
SD_API sd_status sd_checkpoint_guard_index(const sd_checkpoint *checkpoint,
                                           const sd_changes *changes, sd_error *err);

typedef struct sd_edit_options {
    size_t struct_size;
    const char *selection; /* edit this part only; the rest stays as it is */
    sd_changes *changes;   /* may be NULL */
    bool again;            /* add a prefix even where all keys have it already */
} sd_edit_options;

/* Removes a prefix once from the start of keys, in every dict that holds tensors, in _metadata
 * and in optimizers' parameter names. NULL means "module."; the final dot is optional. A pickled
 * wrapper that adds this prefix, such as DataParallel, becomes the model that it wraps.
 * Two keys that would get one name give SD_ERR_CONFLICT, unless they hold the same bits. */
SD_API sd_status sd_checkpoint_strip_prefix(sd_checkpoint *checkpoint, const char *prefix,
                                            const sd_edit_options *options, sd_error *err);

/* The same for every known wrapper: any number of leading "module.", and "_orig_mod.",
 * "_fsdp_wrapped_module.", "_checkpoint_wrapped_module." and "_forward_module." at any depth. */
SD_API sd_status sd_checkpoint_strip_wrappers(sd_checkpoint *checkpoint,
                                              const sd_edit_options *options, sd_error *err);

/* Adds a prefix to the keys of the model's state dicts, and to no others, such as an optimizer's. A
 * whole model is wrapped in DataParallel, so it takes only "module.". SD_ERR_EXISTS if a state
 * dict's keys all have the prefix; SD_ERR_NOT_FOUND if there is no state dict. */
SD_API sd_status sd_checkpoint_add_prefix(sd_checkpoint *checkpoint, const char *prefix,
                                          const sd_edit_options *options, sd_error *err);

/* Changes device tags as torch.load's map_location does, without touching a device. spec is one
 * device for all ("cpu"), or pairs that match exactly ("cuda:1=cuda:0,mps=cpu"); no storage moves
 * twice. A storage that is shared with a part outside the selection moves there too. */
SD_API sd_status sd_checkpoint_map_location(sd_checkpoint *checkpoint, const char *spec,
                                            const sd_edit_options *options, sd_error *err);

/* Names the first wrapper in a key that sd_checkpoint_strip_wrappers() would remove, such as
 * "_orig_mod.". NULL if there is none. */
SD_API const char *sd_key_wrapper(const char *key);

SD_END_DECLS

#endif
