/* Find the damage in a checkpoint, and save what is intact. Unlike sd_checkpoint_open(), these
 * functions go on past damage. sd-verify(1) and sd-repair(1) give the rules. */
#ifndef STATEDICT_DIAGNOSIS_H
#define STATEDICT_DIAGNOSIS_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_diagnosis sd_diagnosis;

typedef enum sd_damage_kind {
    SD_DAMAGE_STRUCTURE = 1, /* the container is damaged; lost values are listed separately */
    SD_DAMAGE_LOST = 2,      /* the value is cut off or wrong; a repair leaves it out */
    SD_DAMAGE_DOUBTFUL = 3,  /* its bytes are there, but may not be the ones that were saved */
    SD_DAMAGE_FILLED = 4,    /* it was lost, and a repair took it from fill_from */
    SD_DAMAGE_NONFINITE = 5, /* the tensor holds NaN or infinity */
    SD_DAMAGE_REMARK = 6     /* unusual, but no proof of damage */
} sd_damage_kind;

typedef struct sd_damage {
    sd_damage_kind kind;
    const sd_path *path; /* NULL for the file as a whole */
    const char *reason;  /* safe to print */
} sd_damage;

typedef enum sd_requirement_kind {
    SD_REQUIRES_GLOBAL = 1, /* a class or function, such as "argparse.Namespace" */
    SD_REQUIRES_DEVICE = 2, /* a device tag */
    /* This kind and the next are listed only if they are not met. Their name says why. */
    SD_REQUIRES_PICKLE = 3,   /* concerns opcodes or values, so a rewrite does not help */
    SD_REQUIRES_CONTAINER = 4 /* concerns the format or file name; a rewrite as zip helps */
} sd_requirement_kind;

/* Something that PyTorch needs in order to load the file. */
typedef struct sd_requirement {
    sd_requirement_kind kind;
    const char *name; /* safe to print */
    bool met;         /* by torch.load with its defaults, on a machine without a GPU */
} sd_requirement;

typedef struct sd_diagnosis_summary {
    sd_format format;         /* SD_FORMAT_NONE if the damage hides it */
    bool sound;               /* nothing was found but remarks */
    bool salvageable;         /* neither the description nor the selected value is lost */
    bool loading_judged;      /* the structure is whole, so the requirements are listed */
    bool loads;               /* the requirements are listed, and all are met */
    sd_check_totals storages; /* all that the description names, including damaged ones */
    bool line_ends_converted; /* by git or a transfer as text, so a new copy may have the same
                                 damage */
} sd_diagnosis_summary;

typedef struct sd_diagnosis_options {
    size_t struct_size;
    const char *selection;
    const sd_open_options *open;
    const sd_work_options *work;
    bool finite; /* also look for NaN and infinity */
} sd_diagnosis_options;

/* Checks the file's structure, every tensor's bounds and the CRC of every record, also of those
 * that hold no tensor. Finding damage is not a failure. The call fails, as sd_checkpoint_open()
 * does, on an unreadable file or no checkpoint. */
SD_API sd_status sd_diagnosis_new(sd_diagnosis **out, const char *path,
                                  const sd_diagnosis_options *options, sd_error *err);
SD_API void sd_diagnosis_free(sd_diagnosis *diagnosis);

SD_API const sd_diagnosis_summary *sd_diagnosis_summarize(const sd_diagnosis *diagnosis);

/* The findings. Those about the file as a whole come first. NULL past the end. */
SD_API size_t sd_diagnosis_count(const sd_diagnosis *diagnosis);
SD_API const sd_damage *sd_diagnosis_at(const sd_diagnosis *diagnosis, size_t index);

/* The whole file's requirements, whatever the selection, each once. NULL past the end. */
SD_API const sd_requirement *sd_diagnosis_requirement(const sd_diagnosis *diagnosis, size_t index);

/* The parts of sd_checkpoint_unread() that the diagnosis did not cover. A record of a zip whose CRC
 * was checked is covered, unless it may hold weights and finite was asked for. NULL past the end.
 */
SD_API const sd_omission *sd_diagnosis_not_checked(const sd_diagnosis *diagnosis, size_t index);

typedef struct sd_repair_options {
    size_t struct_size;
    const char *fill_from; /* an earlier checkpoint, for values that are lost */
    bool keep_doubtful;    /* otherwise they count as lost */
} sd_repair_options;

/* Makes a checkpoint of what is intact in the diagnosed file, or in its selection. A lost value's
 * key is left out, and its place in a list or tuple holds None. The findings then tell what became
 * of each value, and their paths are valid while the checkpoint lives; the summary still describes
 * the file. SD_ERR_FORMAT if nothing can be saved, and SD_ERR_ARGUMENT on a second call. */
SD_API sd_status sd_diagnosis_repair(sd_checkpoint **out, sd_diagnosis *diagnosis,
                                     const sd_repair_options *options, sd_error *err);

SD_END_DECLS

#endif
