/* The parts of a diagnosis. */
#ifndef SD_DIAGNOSE_DIAGNOSIS_H
#define SD_DIAGNOSE_DIAGNOSIS_H

#include "formats/shared/salvage.h"
#include "view/path.h"
#include "view/reach.h"

/* What is wrong with one storage. The kind is 0 if nothing is. */
typedef struct sd_defect {
    sd_damage_kind kind; /* lost or doubtful */
    const char *reason;
} sd_defect;

struct sd_diagnosis {
    sd_checkpoint *checkpoint; /* NULL if the description is lost, and after a repair */
    sd_salvage salvage;        /* the findings, and the arena for their paths and texts */
    size_t file_findings;      /* how many of those came before the ones on values */
    const char *selection;
    sd_selected selected;
    sd_defect *defects; /* by storage index; NULL if the description is lost */
    SD_VECTOR(sd_requirement) requirements;
    SD_VECTOR(sd_omission) not_checked;
    sd_diagnosis_summary summary;
    sd_open_options open;
    sd_work_options work;
    sd_error failure; /* why the description is lost */
};

/* Checks the records of zip files other than the storages that were checked, and lists the unread
 * parts that this does not cover. */
sd_status sd_check_other_records(sd_diagnosis *diagnosis, const sd_storages *checked, bool finite,
                                 sd_error *err);

/* Adds a finding for each tensor with NaN or infinity among those that can be read. */
sd_status sd_find_nonfinite(sd_diagnosis *diagnosis, sd_error *err);

/* Lists what torch.load needs for the checkpoint as it was read. False if memory ran out. */
bool sd_list_requirements(sd_diagnosis *diagnosis);

#endif
