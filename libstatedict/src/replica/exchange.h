/* How data and notes go between replicas: from device to device within a process, or through the
 * caller's collectives when each replica has its own. */
#ifndef SD_REPLICA_EXCHANGE_H
#define SD_REPLICA_EXCHANGE_H

#include "replica/run.h"

/* Each moves size bytes from replicas' outgoing to replicas' incoming. */
typedef enum sd_route_kind {
    SD_ROUTE_BROADCAST, /* from replica 0 to every other */
    SD_ROUTE_COLLECT,   /* from each, to its slot on replica 0 */
    SD_ROUTE_SHIFT,     /* from each, to the one that is distance further on, in a ring */
} sd_route_kind;

typedef struct sd_route {
    sd_route_kind kind;
    size_t size;
    size_t distance;
} sd_route;

typedef struct sd_exchange {
    /* The queues are idle before, and are waited for after. */
    void (*transfer)(sd_run *run, sd_route route);

    /* records has one of size bytes for each replica. Fills in those of other processes. */
    void (*share)(sd_run *run, void *records, size_t size);

    /* Gives all processes the bytes of the one that has this replica. */
    void (*announce)(sd_run *run, size_t replica, void *data, size_t size);

    /* Prepares the way from one replica to another, and says what kind it is. */
    sd_link (*connect)(sd_run *run, size_t from, size_t to);
} sd_exchange;

extern const sd_exchange sd_exchange_in_process;
extern const sd_exchange sd_exchange_across_ranks;

/* The size of sd_run.staging that the second needs. */
size_t sd_staging_size(size_t replicas);

/* Fills the destinations with the sentinel, transfers, and waits. */
void sd_transfer(sd_run *run, sd_route route);

/* Shares the notes. If any process has failed, all get its error, and this is false. */
bool sd_agree(sd_run *run);

static inline size_t sd_shift_sender(const sd_run *run, size_t receiver, size_t distance)
{
    return (receiver + run->count - distance) % run->count;
}

#endif
