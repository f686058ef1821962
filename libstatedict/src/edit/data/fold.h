/* The steps of sd_checkpoint_fold(). Each is given every entry in turn, and acts if that is the
 * main tensor of its kind of weight. */
#ifndef SD_EDIT_DATA_FOLD_H
#define SD_EDIT_DATA_FOLD_H

#include "edit/data/weights.h"

#include <statedict/weights.h>

#include <jansson.h>

typedef struct sd_folding {
    sd_edit edit;
    sd_weights weights;
    sd_fold_options how;
    json_t *config; /* the model's; may be NULL */
    bool has_float8;
} sd_folding;

sd_status sd_fold_float8(sd_folding *f, sd_named *entry, sd_error *err);
sd_status sd_fold_mask(sd_folding *f, sd_named *entry, sd_error *err);
sd_status sd_fold_weight_norm(sd_folding *f, sd_named *entry, sd_error *err);
sd_status sd_fold_spectral_norm(sd_folding *f, sd_named *entry, sd_error *err);

/* Removes an entry, which may be NULL, that plain weights have no use for. */
sd_status sd_fold_drop(sd_folding *f, sd_named *entry, sd_error *err);

#endif
