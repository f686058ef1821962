/* One replica check, as one of its processes sees it.
 *
 * Each check asks whether a replica's output is right for the input that it really had. So a fault
 * is found where it arises, even with two replicas, and what follows from it is not blamed.
 *
 * All processes must make the same exchanges in the same order, so a failure does not return early:
 * it sticks, and ends the run once sd_agree() has told everyone. */
#ifndef SD_REPLICA_RUN_H
#define SD_REPLICA_RUN_H

#include "base/memory.h"
#include "base/work.h"
#include "replica/reference.h"

#include <statedict/listing.h>
#include <statedict/replica.h>

enum {
    SD_LARGEST_COPY = 16 << 20,
    SD_PART_COUNT = SD_PART_OPTIMIZER + 1,
    SD_STEP_PHASES = SD_PHASE_UPDATE + 1,
    SD_STRESS_PARTS = SD_STRESS_MEMORY + 1,
    SD_DETAIL_SIZE = 200,
};

/* What a second of the stress test counts as, in the bytes of the progress bar. */
enum { SD_STRESS_PROGRESS = 256 << 20 };

/* The sender of a copy that is no replica. */
#define SD_NOBODY SIZE_MAX

typedef struct sd_part_hash {
    uint8_t bytes[SD_SHA256_SIZE];
} sd_part_hash;

/* What goes between processes is plain data. */
typedef struct sd_identity {
    char host[256];
    char device[16];
    sd_device_facts facts;
    uint64_t plan[7]; /* the options that decide which exchanges are made, and their data */
} sd_identity;

/* What a replica tells the others after a phase. */
typedef struct sd_note {
    sd_part_hash digests[SD_PART_COUNT];
    double number;   /* a loss, or an error against float64 */
    uint64_t amount; /* as in sd_stress_result */
    size_t findings;
    unsigned faulty; /* a bit for each sd_replica_part that was found wrong in this phase */
    sd_status status;
    bool spoiled; /* it has a finding in the current exercise */
} sd_note;

typedef struct sd_finding {
    uint64_t order;
    size_t replica;
    size_t sender; /* of a copy; SD_NOBODY for the host, and for other kinds */
    sd_fault_kind kind;
    sd_phase phase;
    uint64_t step;
    sd_stress_part stress_part;
    uint64_t seed;
    bool uncertain;
    char detail[SD_DETAIL_SIZE];
} sd_finding;

typedef struct sd_replica {
    size_t index;
    sd_device_model model;
    sd_network *seen;     /* the host's copy of the model's memory, after the latest phase */
    sd_network *earlier;  /* and before it */
    const void *outgoing; /* for the next transfer, on the device */
    void *incoming;
    void *scratch; /* device memory of the current exercise */
    sd_note *note;
    size_t sender; /* of the copy that its queue carries; SD_NOBODY if there is none */
    size_t receiver;
    bool has_hung;
    unsigned injected; /* a bit for each sd_fault_kind */
} sd_replica;

typedef struct sd_recorded_fault {
    sd_fault fault;
    uint64_t last_round;
} sd_recorded_fault;

struct sd_replica_report {
    sd_replica_summary summary;
    sd_arena arena;
    sd_replica_place *places;
    uint8_t *links; /* an sd_link at from * replicas + to */
    sd_agreement agreements[SD_PART_COUNT][SD_STEP_PHASES];
    sd_stress_result (*stress)[SD_STRESS_PARTS]; /* by replica; NULL without that test */
    SD_VECTOR(sd_recorded_fault) faults;
};

typedef struct sd_run {
    sd_replica_options options; /* with the defaults filled in */
    sd_training_settings settings;
    sd_work work;
    const struct sd_exchange *exchange;
    sd_ranks ranks;
    uint8_t *staging; /* these two serve the exchange across ranks */
    bool cut_off;

    size_t count; /* of all replicas; these three arrays have an entry for each */
    sd_identity *identities;
    size_t *designs; /* the first replica on a like device */
    sd_note *notes;
    sd_replica *local;
    size_t local_count;

    uint64_t round;
    uint64_t step;
    sd_phase phase;
    sd_stress_part stress_part;
    uint64_t stress_cycles;         /* of all rounds; each has the next seed */
    uint64_t order;                 /* counts the points at which all have agreed */
    uint64_t sound_order;           /* the last of them at which nobody had failed */
    SD_VECTOR(sd_finding) findings; /* of this round */
    sd_reference *reference;
    sd_listing *weights;
    uint32_t weights_layout; /* a CRC of their dtypes and sizes */
    sd_replica_report *report;

    sd_status status;
    sd_error error;
} sd_run;

#define SD_FOR_LOCAL(replica, run) \
    for (sd_replica *replica = (run)->local; replica < (run)->local + (run)->local_count; replica++)

static inline bool sd_is_injected(const sd_replica *replica, sd_fault_kind kind)
{
    return replica->injected >> kind & 1;
}

/* As in sd_keep(run, sd_queue_wait(queue, sd_run_error(run))). The first failure sticks. */
static inline sd_error *sd_run_error(sd_run *run)
{
    return run->status == SD_OK ? &run->error : NULL;
}

static inline bool sd_keep(sd_run *run, sd_status status)
{
    if (run->status == SD_OK)
        run->status = status;
    return run->status == SD_OK;
}

/* Zeroed host memory. After a failure it is NULL, and the failure is kept. */
void *sd_run_allocate(sd_run *run, size_t count, size_t size);

/* Counts bytes for the caller's progress bar, which may cancel. */
void sd_run_advance(sd_run *run, uint64_t bytes);

sd_part_hash sd_digest_of(sd_run *run, const void *data, size_t size);

static inline bool sd_same_digest(const sd_part_hash *a, const sd_part_hash *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Bits are what counts here, not values. */
static inline bool sd_same_bits(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

/* A hang is a finding as well as a failure. */
void sd_wait_for(sd_run *run, sd_replica *replica);
void sd_wait_for_all(sd_run *run);
void sd_release_scratch(sd_run *run);

/* Reads from a replica's device. */
void sd_fetch(sd_run *run, sd_replica *replica, void *host, const void *from, size_t size);

/* Writes to a replica's device and reads that back into echo. A difference is a finding. */
void sd_deliver(sd_run *run, sd_replica *replica, void *to, const void *host, void *echo,
                size_t size);

/* Chooses the devices, prepares the local replicas and learns of the others. False after a failure
 * anywhere. Call sd_run_finish() afterwards, whatever the result. */
bool sd_run_start(sd_run *run, const sd_replica_options *options);
void sd_run_finish(sd_run *run);

/* The exercises of a round. Each is false after a failure anywhere. */
bool sd_try_copies(sd_run *run);
bool sd_try_stress(sd_run *run);
bool sd_try_probe(sd_run *run);
bool sd_try_weights(sd_run *run);
bool sd_try_training(sd_run *run);

/* Lists the tensors of options.weights, and counts them in the summary. */
sd_status sd_weights_prepare(sd_run *run, sd_error *err);

/* The first makes the folder and refuses files that are in the way. */
sd_status sd_dump_prepare(const sd_run *run, sd_error *err);
sd_status sd_dump(const sd_run *run, sd_error *err);

#endif
