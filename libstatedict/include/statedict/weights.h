/* Fold, merge and average a model's weights, and remove parts of a checkpoint. sd-convert(1) and
 * sd-average(1) have the details.
 *
 * The new tensors are computed when they are read, so a save does the work in one pass. They share
 * the bytes of other checkpoints, which may be freed after the call. A whole pickled model gives
 * SD_CAUSE_WHOLE_MODEL if its tensors would change. After any failure but SD_ERR_MEMORY and
 * SD_ERR_LIMIT the checkpoint is as it was. */
#ifndef STATEDICT_WEIGHTS_H
#define STATEDICT_WEIGHTS_H

#include <statedict/edit.h>

SD_BEGIN_DECLS

/* Removes members of dicts, lists and tuples. Each path is spelled like a selection, starts at the
 * root whatever the options select, and means the checkpoint as it is before the call.
 * SD_ERR_CONFLICT if a container on a path is also used elsewhere. */
SD_API sd_status sd_checkpoint_remove(sd_checkpoint *checkpoint, const char *const *paths,
                                      size_t count, const sd_edit_options *options, sd_error *err);

/* The numbers that a file may lack. 0 and NULL mean that one is not given. */
typedef struct sd_fold_options {
    size_t struct_size;
    double lora_alpha;       /* LoRA's product is scaled by alpha / rank */
    const char *lora_config; /* or the path of PEFT's adapter_config.json */
    uint64_t block_rows;     /* of a float8 weight, that share one scale */
    uint64_t block_columns;
    bool has_spectral_dim; /* for the layers whose shapes and values leave it open */
    uint64_t spectral_dim;
    sd_dtype later_cast; /* see sd_checkpoint_merge_lora() */
} sd_fold_options;

/* Makes plain weights from weight norm, spectral norm, pruning masks, float8 with scales, and LoRA
 * factors, in each state dict within the selection. A float8 weight becomes float32. A weight under
 * spectral norm is read at once, to find its norm.
 *
 * A missing number gives SD_CAUSE_NO_LORA_CONFIG, SD_CAUSE_NO_BLOCK_SIZE or
 * SD_CAUSE_NO_SPECTRAL_DIM. Any other parametrization or quantization gives SD_ERR_UNSUPPORTED. */
SD_API sd_status sd_checkpoint_fold(sd_checkpoint *checkpoint, const sd_fold_options *how,
                                    const sd_edit_options *options, sd_error *err);

/* Merges a PEFT adapter into the one state dict within the selection, as merge_and_unload() does.
 * The adapter was opened from its folder, or from a file beside its adapter_config.json. A variant
 * other than LoRA and DoRA gives SD_ERR_UNSUPPORTED, and a tensor without a use SD_ERR_CONFLICT.
 *
 * later_cast is the dtype that sd_checkpoint_cast() will be given, or SD_DTYPE_NONE. A merged
 * weight that has another one is then left as float32, so that it is rounded only once. The call
 * reads a sample of each weight, and logs a warning if rounding hides most of the update. */
SD_API sd_status sd_checkpoint_merge_lora(sd_checkpoint *checkpoint, const sd_checkpoint *adapter,
                                          sd_dtype later_cast, const sd_edit_options *options,
                                          sd_error *err);

typedef struct sd_average_options {
    size_t struct_size;
    /* One for each of the others, and then the checkpoint's own. NULL means the mean. */
    const double *factors;
    const char *selection; /* within each of the others */
} sd_average_options;

/* Replaces the floating-point and complex tensors of the state dicts within the selection by their
 * mean with those of count other checkpoints, or by their sum with factors. It sums in float64,
 * with the checkpoint's own term last, and rounds once to the dtype that its tensor has. Keys and
 * shapes must agree, or it gives SD_ERR_CONFLICT. Several state dicts are paired by their paths. */
SD_API sd_status sd_checkpoint_average(sd_checkpoint *checkpoint,
                                       const sd_checkpoint *const *others, size_t count,
                                       const sd_average_options *how,
                                       const sd_edit_options *options, sd_error *err);

SD_END_DECLS

#endif
