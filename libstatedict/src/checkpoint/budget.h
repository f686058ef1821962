/* The limits that keep a small file from standing for any amount of work. */
#ifndef SD_CHECKPOINT_BUDGET_H
#define SD_CHECKPOINT_BUDGET_H

#include "checkpoint/checkpoint.h"

/* Ties the limits to the size of the one file that holds the checkpoint, before any unpacking. */
void sd_limits_set_file_size(sd_checkpoint *checkpoint, uint64_t size);

/* Fails if source, or the file that it was unpacked from, may not give size bytes. */
sd_status sd_check_inflation(const sd_checkpoint *checkpoint, const sd_source *source,
                             uint64_t size, sd_error *err);

/* A view with a stride of 0 can have any number of elements. One that would take the checkpoint
 * past its limit is marked: it can be listed, renamed and saved, but its elements not read. */
void sd_count_expansion(sd_checkpoint *checkpoint, sd_tensor *tensor);

/* What one pass over a checkpoint may still do. A shared value is met once for each of its uses, so
 * a small graph can stand for a huge tree. A pass may look at a multiple of what the checkpoint
 * really holds, and at as much again as max_paths and max_expansion allow. */
typedef struct sd_budget {
    const sd_checkpoint *checkpoint;
    uint64_t paths;
    uint64_t description; /* like data, in bytes */
    uint64_t data;
} sd_budget;

sd_budget sd_budget_start(const sd_checkpoint *checkpoint);

/* What looking at a node costs: its text, or its members and their keys. It may be NULL. */
uint64_t sd_weight(const sd_node *node);

/* Each gives SD_ERR_LIMIT once the budget is used up. */
sd_status sd_spend(sd_budget *budget, uint64_t weight, sd_error *err);
sd_status sd_spend_on_path(sd_budget *budget, uint64_t size, sd_error *err);
sd_status sd_spend_on_data(sd_budget *budget, const sd_tensor *tensor, sd_error *err);

#endif
