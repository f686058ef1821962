#include "common/messages.h"
#include "common/replica_options.h"
#include "mpi/waiting.h"
#include "reports/replicas.h"

#include <stdlib.h>

static const cli_tool tool = {
    .name = "sd-mpi-replica-check",
    .usage = "[OPTIONS]",
    .summary = "Makes the check of sd-replica-check across the hosts of an MPI job, with one "
               "replica on each rank. The ranks of a host take its GPUs, or the names in "
               "--devices, in turn. Rank 0 names the host and device at fault.",
    .options = {replica_options},
    .examples = "  srun --ntasks-per-node 8 --gpus-per-node 8 sd-mpi-replica-check --mode ddp\n"
                "  mpirun -n 4 sd-mpi-replica-check --devices cpu --inject sync:2\n",
};

static sd_replica_options options;
static bool ranks_have_met;
static bool has_hung;

static void read_options(void)
{
    options = replica_settings();
}

static bool finish(int started, MPI_Request *request)
{
    return started == MPI_SUCCESS && wait_for(request, longest_silence(), current_phase());
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows only MPI_Wait() */
static bool broadcast(void *context, void *data, size_t size, size_t root)
{
    (void)context;
    MPI_Request request;
    return finish(MPI_Ibcast(data, (int)size, MPI_BYTE, (int)root, MPI_COMM_WORLD, &request),
                  &request);
}

static bool gather(void *context, const void *own, void *all, size_t size)
{
    (void)context;
    MPI_Request request;
    return finish(MPI_Igather(own, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, 0, MPI_COMM_WORLD,
                              &request),
                  &request);
}

static bool all_gather(void *context, const void *own, void *all, size_t size)
{
    (void)context;
    MPI_Request request;
    ranks_have_met = true;
    return finish(MPI_Iallgather(own, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, MPI_COMM_WORLD,
                                 &request),
                  &request);
}

static bool send_receive(void *context, const void *sent, size_t to, void *received, size_t from,
                         size_t size)
{
    (void)context;
    MPI_Request in;
    MPI_Request out;
    int receiving = MPI_Irecv(received, (int)size, MPI_BYTE, (int)from, 0, MPI_COMM_WORLD, &in);
    return finish(MPI_Isend(sent, (int)size, MPI_BYTE, (int)to, 0, MPI_COMM_WORLD, &out), &out) &&
           finish(receiving, &in);
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static int check(const sd_checkpoint *weights)
{
    static sd_ranks ranks = {sizeof ranks, .broadcast = broadcast, .gather = gather,
                             .all_gather = all_gather, .send_receive = send_receive};
    ranks.rank = (size_t)job.rank;
    ranks.count = (size_t)job.count;
    ranks.local_rank = (size_t)job.local_rank;
    prepare_waiting();
    options.ranks = &ranks;
    options.weights = weights;
    sd_replica_report *report;
    sd_error err;
    if (check_replicas(&report, &options, &err) != SD_OK) {
        /* The others know nothing of a failure this early, and would wait for ever. */
        if (!ranks_have_met)
            MPI_Abort(MPI_COMM_WORLD, report_error(&err));
        return job_report_error(&err);
    }
    if (job.rank == 0)
        report_replicas(report, &options);
    int result = sd_replica_summarize(report)->faults > 0 ? EXIT_NO : EXIT_YES;
    has_hung = sd_replica_summarize(report)->cut_short;
    sd_replica_report_free(report);
    return result;
}

int main(int argc, char **argv)
{
    job_start(&tool, argc, argv, read_options);
    sd_checkpoint *weights;
    sd_error err;
    sd_status status = job_agree(open_replica_weights(&weights, &err), &err);
    int result = status == SD_OK ? check(weights) : job_report_error(&err);
    sd_checkpoint_free(weights);
    result = job_finish(result);
    /* CUDA's clean-up might never end. */
    if (has_hung)
        _Exit(result);
    return result;
}
