/* Check that devices copy, compute and stay in step correctly. The check trains a small model on
 * replicas, and looks at what each holds after each phase. sd-replica-check(1) describes it. */
#ifndef STATEDICT_REPLICA_H
#define STATEDICT_REPLICA_H

#include <statedict/checkpoint.h>

SD_BEGIN_DECLS

typedef struct sd_replica_report sd_replica_report;

typedef enum sd_replica_mode {
    SD_MODE_DP = 0, /* as DataParallel: replica 0 owns the model, and sends it out at each step */
    SD_MODE_DDP = 1 /* as DistributedDataParallel: each makes the same update */
} sd_replica_mode;

typedef enum sd_fault_kind {
    SD_FAULT_COPY = 1,    /* a transfer did not arrive */
    SD_FAULT_COMPUTE = 2, /* right inputs, wrong result */
    SD_FAULT_SYNC = 3,    /* a replica missed the gradient exchange */
    SD_FAULT_MEMORY = 4,  /* memory did not keep what was written; only the stress test looks */
    SD_FAULT_HANG = 5     /* work was not done in time; this one cannot be injected */
} sd_fault_kind;

typedef enum sd_phase {
    SD_PHASE_BROADCAST = 0, /* these five make a training step */
    SD_PHASE_FORWARD = 1,
    SD_PHASE_BACKWARD = 2,
    SD_PHASE_EXCHANGE = 3,
    SD_PHASE_UPDATE = 4,
    SD_PHASE_COPIES = 5, /* these four come before the training */
    SD_PHASE_PROBE = 6,
    SD_PHASE_WEIGHTS = 7,
    SD_PHASE_STRESS = 8
} sd_phase;

/* A fault to cause on purpose. */
typedef struct sd_injection {
    sd_fault_kind kind;
    size_t replica;
} sd_injection;

/* A job of several processes, with one replica each. Every process makes the same calls in the
 * same order, as with MPI's collectives of these names. Buffers are host memory and do not overlap,
 * and size, which is that of one rank's part, is below 2 GiB. Each returns false if it failed. */
typedef struct sd_ranks {
    size_t struct_size;
    size_t rank;
    size_t count;
    size_t local_rank; /* among the ranks on this host */
    void *context;
    bool (*broadcast)(void *context, void *data, size_t size, size_t root);
    bool (*gather)(void *context, const void *own, void *all, size_t size); /* to rank 0 */
    bool (*all_gather)(void *context, const void *own, void *all, size_t size);
    bool (*send_receive)(void *context, const void *sent, size_t to, void *received, size_t from,
                         size_t size);
} sd_ranks;

typedef struct sd_replica_options {
    size_t struct_size;
    /* A replica for each name, as in "cuda:0,cuda:1" or "cpu,cpu". NULL or "all": one on each GPU,
     * or two if there is only one GPU. With ranks, local_rank picks the name, wrapping around. */
    const char *devices;
    sd_replica_mode mode;
    uint64_t steps;  /* 0 means 5 */
    uint64_t rounds; /* how often the whole check is made; 0 means once */
    uint64_t seed;
    const char *const *freeze; /* shell patterns for parameters, with or without "module." */
    size_t freeze_count;
    const sd_injection *inject;
    size_t inject_count;
    const sd_checkpoint *weights; /* also copy these tensors around, and multiply by them */
    /* A folder for initial.pt, batches.pt and replicaK.pt, of the first round with a fault or else
     * the last. It is created if need be. */
    const char *dump;
    bool replace;          /* otherwise a file of the dump that exists gives SD_ERR_EXISTS */
    const sd_ranks *ranks; /* NULL: all replicas are in this process */
    const sd_work_options *work;
    /* Keep all devices busy for about so long in each round, with products in every precision and
     * a sweep over most of their free memory. Above 0, each of those is tried at least once. */
    double stress_seconds;
    double timeout; /* seconds after which a device's work counts as hung; 0 is as in device.h */
    /* Called each time that the replicas have finished a step of a phase, so that the caller can
     * notice a driver that no longer returns. It may be NULL. */
    void (*heartbeat)(void *context, sd_phase phase);
    void *heartbeat_context;
} sd_replica_options;

/* Runs the check, and leaves peer access between its GPUs enabled. Finding faults is not a failure.
 * A hang is a fault too, and ends the check; device.h says what it means for the process.
 * SD_ERR_ARGUMENT if there are fewer than two replicas, a pattern freezes nothing or everything, or
 * an injection names no replica. A dump's files are checked before the start.
 *
 * With ranks, all pass the same options and get the same report, or the same error, which names the
 * rank and host. But if a collective returns false, or memory runs out before the first one, the
 * caller must end the job. */
SD_API sd_status sd_replica_check(sd_replica_report **out, const sd_replica_options *options,
                                  sd_error *err);
SD_API void sd_replica_report_free(sd_replica_report *report);

typedef struct sd_replica_summary {
    size_t replicas;
    size_t faults; /* 0 if all is well */
    sd_replica_mode mode;
    uint64_t steps;
    uint64_t rounds;
    uint64_t smallest_copy; /* bytes, between each ordered pair */
    uint64_t largest_copy;
    size_t designs;     /* kinds of device; devices of one kind must give the same bits */
    double tolerance;   /* the error allowed against float64, relative to a result's scale */
    double probe_error; /* the largest such error on the probe batch */
    double first_loss;  /* the mean over the replicas */
    double last_loss;
    size_t frozen; /* how many parameter tensors were frozen */
    uint64_t weight_tensors;
    uint64_t weight_bytes;
    uint64_t weight_matrices; /* the tensors that were also used in a matrix product */
    bool cut_short;           /* by a hang, so the later phases have not run */
} sd_replica_summary;

SD_API const sd_replica_summary *sd_replica_summarize(const sd_replica_report *report);

/* Texts in the report are safe to print. */
typedef struct sd_replica_place {
    const char *host;
    const char *device; /* "cpu" or "cuda:N" */
    const char *model;  /* such as "NVIDIA H100 80GB HBM3" */
    const char *bus;    /* the PCI address; may be empty */
} sd_replica_place;

/* NULL past the end. */
SD_API const sd_replica_place *sd_replica_at(const sd_replica_report *report, size_t replica);

/* A fault, and where it was first seen. A replica has at most one of each kind. */
typedef struct sd_fault {
    size_t replica;
    sd_fault_kind kind;
    sd_phase phase;
    uint64_t round;  /* from 1 */
    uint64_t step;   /* from 1; 0 outside the training */
    uint64_t rounds; /* how many rounds showed it */
    bool certain;    /* false if devices of one kind disagree and there is no majority */
    const char *detail;
    const char *stress_part; /* its sd_stress_name(), in that phase; otherwise NULL */
    uint64_t seed;           /* in that phase, the option that makes the same data come first */
} sd_fault;

/* The faults, earliest first, without those that follow from another. NULL past the end. */
SD_API const sd_fault *sd_replica_fault(const sd_replica_report *report, size_t index);

/* The parts of the stress test. */
typedef enum sd_stress_part {
    SD_STRESS_FLOAT64 = 0,
    SD_STRESS_FLOAT32 = 1,
    SD_STRESS_TF32 = 2,
    SD_STRESS_BFLOAT16 = 3,
    SD_STRESS_FLOAT16 = 4,
    SD_STRESS_FLOAT8 = 5,
    SD_STRESS_INT8 = 6,
    SD_STRESS_MEMORY = 7
} sd_stress_part;

/* "float64", "tf32", "memory" and so on; NULL past the last. */
SD_API const char *sd_stress_name(sd_stress_part part);

typedef struct sd_stress_result {
    uint64_t amount; /* products made, or the bytes of the sweep; 0 if the device lacks this part */
    bool failed;
} sd_stress_result;

/* NULL past either end, and if there was no stress test. */
SD_API const sd_stress_result *sd_replica_stress(const sd_replica_report *report, size_t replica,
                                                 sd_stress_part part);

typedef enum sd_replica_part {
    SD_PART_PARAMETERS = 0,
    SD_PART_GRADIENTS = 1,
    SD_PART_BUFFERS = 2,
    SD_PART_OPTIMIZER = 3
} sd_replica_part;

typedef enum sd_agreement {
    SD_AGREEMENT_NOT_HELD = 0, /* the replicas do not all have this part then */
    SD_AGREEMENT_EQUAL = 1,
    SD_AGREEMENT_EXPECTED = 2, /* differs, as it should */
    SD_AGREEMENT_FAULT = 3     /* is wrong, or differs where it must not */
} sd_agreement;

/* The worst state in which a part was seen after this phase of any training step. */
SD_API sd_agreement sd_replica_agreement(const sd_replica_report *report, sd_replica_part part,
                                         sd_phase phase);

typedef enum sd_link {
    SD_LINK_UNTESTED = 0,
    SD_LINK_DIRECT = 1, /* copies arrived: within one device, or peer to peer */
    SD_LINK_STAGED = 2, /* copies arrived, by way of host memory */
    SD_LINK_FAULT = 3
} sd_link;

/* How the copies from one replica to another went. */
SD_API sd_link sd_replica_link(const sd_replica_report *report, size_t from, size_t to);

SD_END_DECLS

#endif
