/* Whether a checkpoint fits a model, as load_state_dict(strict=True) would judge, and the rules
 * that make it fit. No tensor data is read. For an sd_dict, pass sd_dict_checkpoint(). */
#ifndef STATEDICT_FIT_H
#define STATEDICT_FIT_H

#include <statedict/rename.h>

SD_BEGIN_DECLS

/* The keys and shapes that a model needs. */
typedef struct sd_needs sd_needs;

SD_API sd_status sd_needs_new(sd_needs **out, sd_error *err);

/* Takes them from the model's state dict within the selection, which is found as
 * sd_dict_from_checkpoint() finds it. The checkpoint need not outlive the call. */
SD_API sd_status sd_needs_from_checkpoint(sd_needs **out, const sd_checkpoint *checkpoint,
                                          const char *selection, sd_error *err);

/* Declares a tensor. Rank 0 is a scalar. SD_ERR_CONFLICT if the key is declared already. */
SD_API sd_status sd_needs_add(sd_needs *needs, const char *key, size_t rank, const int64_t *shape,
                              sd_error *err);
SD_API void sd_needs_free(sd_needs *needs);

typedef enum sd_misfit_kind {
    SD_MISFIT_MISSING = 1,    /* the model needs the key, and the checkpoint lacks it */
    SD_MISFIT_UNEXPECTED = 2, /* the reverse */
    SD_MISFIT_MISMATCHED = 3  /* both have it, but the value cannot be copied into the model's */
} sd_misfit_kind;

typedef struct sd_misfit {
    sd_misfit_kind kind;
    const char *key; /* as the file has it, followed by a NUL; see sd_text_escape() */
    size_t key_size;
    const char *reason; /* of a mismatch, such as "is [10, 64], needs [5, 64]"; otherwise empty */
} sd_misfit;

/* Tensors are counted by key, so tied ones count once for each. */
typedef struct sd_fit_summary {
    uint64_t missing;
    uint64_t unexpected;
    uint64_t mismatched;
    uint64_t needed_tensors;
    uint64_t needed_elements;
    uint64_t loaded_tensors; /* those that strict=False would copy from the checkpoint */
    uint64_t loaded_elements;
    uint64_t flat_parameters; /* unexpected keys in which FSDP joined many tensors */
} sd_fit_summary;

typedef struct sd_fit sd_fit;

/* Compares the model's state dict within the selection with the needs. Neither has to outlive
 * the call. */
SD_API sd_status sd_fit_new(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                            const sd_needs *needs, sd_error *err);
SD_API void sd_fit_free(sd_fit *fit);

/* The checkpoint fits if the count is 0. Past the end, NULL. */
SD_API size_t sd_fit_count(const sd_fit *fit);
SD_API const sd_misfit *sd_fit_at(const sd_fit *fit, size_t index);
SD_API const sd_fit_summary *sd_fit_summarize(const sd_fit *fit);

/* Lends, until the next call, lines that are safe to print: the misfits, grouped as in
 * "layers.{0..31}.attn.bias", and what strict=False would load. Each kind of misfit gets at most
 * most_groups groups; 0 means all. */
SD_API sd_status sd_fit_report(sd_fit *fit, size_t most_groups, const char **text, sd_error *err);

/* The best ways to read a checkpoint's keys as a model's, worked out from names and shapes. Each
 * is a list of rules that renames what it can, and then drops what the model could not load. */
typedef struct sd_readings sd_readings;

SD_API sd_status sd_readings_new(sd_readings **out, const sd_checkpoint *checkpoint,
                                 const char *selection, const sd_needs *needs, sd_error *err);
SD_API void sd_readings_free(sd_readings *readings);

/* 0: no renaming helps. 1: the answer, which has no rules if there is nothing to change, and may
 * leave keys missing. More: they fit equally well with different tensors, so a person must choose.
 */
SD_API size_t sd_readings_count(const sd_readings *readings);

/* NULL past the end. */
SD_API const sd_rules *sd_readings_at(const sd_readings *readings, size_t index);

SD_END_DECLS

#endif
