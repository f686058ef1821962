/* The forward and backward passes with their checks, as the probe and the training share them. */
#ifndef SD_REPLICA_PASSES_H
#define SD_REPLICA_PASSES_H

#include "replica/run.h"

#define SD_PART(name) (1U << SD_PART_##name)

typedef struct sd_part_layout {
    const char *name;
    size_t offset; /* in sd_network */
    size_t size;
} sd_part_layout;

extern const sd_part_layout sd_parts[SD_PART_COUNT];

static inline void *sd_part_of(sd_network *network, size_t part)
{
    return (char *)network + sd_parts[part].offset;
}

/* Reads a replica's memory into seen; what was there becomes earlier. A change to a part that is
 * not among those written is a finding. */
void sd_look(sd_run *run, sd_replica *replica, unsigned written);

/* Gives a replica the seeded state, or if not with_model one of zeros. */
void sd_reset(sd_run *run, sd_replica *replica, bool with_model);

/* Gives each replica its slice of the step's batch; at step 0, the same probe batch. */
void sd_deal_batch(sd_run *run);

/* Each pass runs twice, on all replicas at once, and must give the same bits both times. With
 * judge, it must also agree with float64; the note's number is then the error. */
void sd_checked_forward(sd_run *run, bool judge);
void sd_checked_backward(sd_run *run, bool judge);

#endif
