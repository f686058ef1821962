/* The names that frameworks give to the file of one rank, which holds only slices of a model. */
#ifndef SD_FORMATS_OPEN_RANK_NAMES_H
#define SD_FORMATS_OPEN_RANK_NAMES_H

#include <stdbool.h>

/* Looks at the file's name, and at its folder's for Megatron's mp_rank_00/model_optim_rng.pt. */
bool sd_is_rank_name(const char *path);

/* Whether a run on a single rank gives its whole model that name, as with consolidated.00.pth. */
bool sd_may_be_only_rank(const char *path);

#endif
