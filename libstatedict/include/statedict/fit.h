/* Check that a checkpoint fits a model, and find the rules that make it fit. The verdict is that of
 * load_state_dict(strict=True), with the allowances that sd-load(1) lists, such as the shape [1]
 * for a scalar. No tensor data is read. For an sd_dict, pass sd_dict_checkpoint(). */
#ifndef STATEDICT_FIT_H
#define STATEDICT_FIT_H

#include <statedict/rename.h>

SD_BEGIN_DECLS

/* The keys and shapes that a model needs. */
typedef struct sd_needs sd_needs;

SD_API sd_status sd_needs_new(sd_needs **out, sd_error *err);

/* Takes the keys and shapes of the model's state dict within the selection, which is found as
 * sd_dict_from_checkpoint() finds it. The checkpoint need not outlive the call. */
SD_API sd_status sd_needs_from_checkpoint(sd_needs **out, const sd_checkpoint *checkpoint,
                                          const char *selection, sd_error *err);

/* Adds a tensor; rank 0 is a scalar. SD_ERR_CONFLICT if the key was added before. */
SD_API sd_status sd_needs_add(sd_needs *needs, const char *key, size_t rank, const int64_t *shape,
                              sd_error *err);
SD_API void sd_needs_free(sd_needs *needs);

typedef enum sd_misfit_kind {
    SD_MISFIT_MISSING = 1,    /* the model needs the key, and the checkpoint lacks it */
    SD_MISFIT_UNEXPECTED = 2, /* the checkpoint has the key, and the model does not */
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
    uint64_t tied;            /* missing keys that load all the same, through a tied name */
    /* Keys that hold one rank's slice or ZeRO-3's placeholder, and not the tensor. */
    uint64_t partial;
    uint64_t subclasses;  /* keys that are a wrapper subclass on one side only */
    uint64_t not_checked; /* packed or frozen weights that either side has outside its state dict */
    /* Where the weights lie, spelled as a selection and safe to print; empty at the top level. */
    const char *selection;
    bool needs_extraction; /* they are a whole model or nested dicts, and no flat dict */
} sd_fit_summary;

typedef struct sd_fit sd_fit;

/* Compares the model's state dict within the selection with the needs. Neither has to outlive
 * the call. */
SD_API sd_status sd_fit_new(sd_fit **out, const sd_checkpoint *checkpoint, const char *selection,
                            const sd_needs *needs, sd_error *err);
SD_API void sd_fit_free(sd_fit *fit);

/* The misfits; the checkpoint fits if there are none. NULL past the end. */
SD_API size_t sd_fit_count(const sd_fit *fit);
SD_API const sd_misfit *sd_fit_at(const sd_fit *fit, size_t index);
SD_API const sd_fit_summary *sd_fit_summarize(const sd_fit *fit);

/* Lends, until the next call, lines that are safe to print: the misfits, grouped as in
 * "layers.{0..31}.attn.bias", and what strict=False would load. Each kind of misfit gets at most
 * most_groups groups; 0 means all. */
SD_API sd_status sd_fit_report(sd_fit *fit, size_t most_groups, const char **text, sd_error *err);

/* A reading is a list of rules that turns a checkpoint's keys into a model's. It renames what it
 * can, and drops what the model could not load. sd-rename(1) says how modules are paired. */
typedef struct sd_readings sd_readings;

typedef struct sd_readings_options {
    size_t struct_size;
    bool by_order; /* the caller's word that both sides have their modules in one order */
    bool draft;    /* prepare sd_readings_draft() */
} sd_readings_options;

/* options may be NULL. Neither the checkpoint nor the needs have to outlive the call. */
SD_API sd_status sd_readings_find(sd_readings **out, const sd_checkpoint *checkpoint,
                                  const char *selection, const sd_needs *needs,
                                  const sd_readings_options *options, sd_error *err);

/* The same without options. */
SD_API sd_status sd_readings_new(sd_readings **out, const sd_checkpoint *checkpoint,
                                 const char *selection, const sd_needs *needs, sd_error *err);
SD_API void sd_readings_free(sd_readings *readings);

/* 0 means that no renaming helps. More than 1 means that several readings fit equally well with
 * different tensors, so a person must choose. A reading has no rules if there is nothing to change.
 * It may leave keys missing, so check the fit again after applying it. */
SD_API size_t sd_readings_count(const sd_readings *readings);

/* How many readings there are, of which only the first few are kept. At most UINT64_MAX. */
SD_API uint64_t sd_readings_total(const sd_readings *readings);

/* NULL past the end. */
SD_API const sd_rules *sd_readings_at(const sd_readings *readings, size_t index);

/* Why there is no reading although the keys could be paired; otherwise NULL. Renaming would part a
 * weight from a tensor that gives it its meaning. The cause is SD_CAUSE_NEEDS_FOLDING,
 * SD_CAUSE_LONE_ADAPTER or SD_CAUSE_NEEDED_TENSOR. */
SD_API const sd_error *sd_readings_obstacle(const sd_readings *readings);

typedef enum sd_remark_kind {
    SD_REMARK_TRANSPOSED = 1,
    SD_REMARK_FUSED = 2,  /* the model has the tensor in parts */
    SD_REMARK_SPLIT = 3,  /* the model has it joined with others */
    SD_REMARK_TIED = 4,   /* a missing key is, or may be, another name for one that is there */
    SD_REMARK_CHOICE = 5, /* the readings differ in where this module goes */
    SD_REMARK_ROTARY =
        6, /* the two implementations order the rows of queries and keys differently */
    SD_REMARK_REORDERED = 7, /* the checkpoint's optimizer has the parameters in another order */
    SD_REMARK_RENUMBERED =
        8 /* equal layers got other numbers, in an order that no shape confirms */
} sd_remark_kind;

typedef struct sd_remark {
    sd_remark_kind kind;
    const char *text; /* one line that is safe to print, with keys grouped as in sd_fit_report() */
} sd_remark;

/* What was found that rules cannot express. NULL past the end. */
SD_API const sd_remark *sd_readings_remark(const sd_readings *readings, size_t index);

/* A recipe's JSON for the first reading, which also transposes, splits and joins. Each step that
 * names and shapes do not prove has a "guess". NULL unless it was asked for and anything was
 * paired. */
SD_API const char *sd_readings_draft(const sd_readings *readings);

SD_END_DECLS

#endif
