#include "mpi/job.h"

#include "common/messages.h"
#include "common/text.h"
#include "os/os.h"

#include <stdio.h>
#include <stdlib.h>

job_place job;

static bool parsing;

/* Without a launcher, --help and the like are answered without starting MPI. */
static bool was_launched(void)
{
    return getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

static void start_mpi(void)
{
    /* The library's threads make no calls to MPI. */
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.count);
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, job.rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &job.local_rank);
    MPI_Comm_free(&host);
    get_host_name(job.host, sizeof job.host);
}

/* The lowest rank for which this is true, or job.count. */
static int first_rank_that(bool is_so)
{
    int first = is_so ? job.rank : job.count;
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return first;
}

/* The parser ends the process after --help or a mistake. The others must learn of it, and this
 * rank must not be gone before rank 0 has spoken, or the launcher would kill that. */
static void leave_in_step(void)
{
    if (!parsing)
        return;
    first_rank_that(true);
    MPI_Finalize();
}

static void parse(const cli_tool *tool, int argc, char **argv, void (*check)(void))
{
    int out = job.rank > 0 ? mute(stdout) : -1;
    int errors = job.rank > 0 ? mute(stderr) : -1;
    cli_start(tool, argc, argv);
    if (check)
        check();
    if (job.rank > 0) {
        unmute(stdout, out);
        unmute(stderr, errors);
        cli.quiet = true;
    }
}

void job_start(const cli_tool *tool, int argc, char **argv, void (*check)(void))
{
    /* A launcher may give us a terminal even when its own output goes to a file. */
    setenv("TERM", "dumb", true);
    if (was_launched()) {
        start_mpi();
        parsing = true;
        atexit(leave_in_step);
    }
    parse(tool, argc, argv, check);
    if (!parsing)
        start_mpi();
    parsing = false;
    int leaver = first_rank_that(false);
    if (leaver == job.count && job.count > 1)
        return;
    sd_error err;
    if (leaver < job.count)
        refuse(&err, SD_ERR_ARGUMENT, NULL, formatted("rank %d rejected its arguments", leaver),
               "Give all ranks the same options.");
    else
        refuse(&err, SD_ERR_ARGUMENT, NULL, "this job has one rank, so there is nothing to compare",
               "Start it with mpirun -n N, or srun --mpi=pmix -n N. If you did, that launcher does "
               "not belong to the MPI that this tool was built with.");
    int status = cli_finish(job_report_error(&err));
    MPI_Finalize();
    exit(status);
}

sd_status job_agree(sd_status status, sd_error *err)
{
    int first = first_rank_that(status != SD_OK);
    if (first == job.count)
        return SD_OK;
    int failures = status != SD_OK;
    MPI_Allreduce(MPI_IN_PLACE, &failures, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (job.rank == first) {
        const char *others =
            failures > 1 ? formatted(" (%d of the %d ranks failed)", failures, job.count) : "";
        const char *message =
            formatted("rank %d on %s: %s%s", first, escaped(job.host), err->message, others);
        /* The candidates lie behind the message, so they are put into words first. */
        advise(err, formatted("%s", advice_for(err)));
        snprintf(err->message, sizeof err->message, "%s", message);
    }
    MPI_Bcast(err, sizeof *err, MPI_BYTE, first, MPI_COMM_WORLD);
    return err->status;
}

int job_report_error(const sd_error *err)
{
    return job.rank == 0 ? report_error(err) : EXIT_TROUBLE;
}

int job_finish(int status)
{
    status = cli_finish(status);
    MPI_Bcast(&status, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    return status;
}
