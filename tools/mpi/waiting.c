#include "mpi/waiting.h"

#include "common/messages.h"
#include "common/progress.h"
#include "common/text.h"
#include "os/os.h"

#include <stdlib.h>

enum { MOST_NAMED = 8 };

static const double ROLL_CALL_SECONDS = 3;

static MPI_Comm roll;
static char (*hosts)[sizeof job.host];

void prepare_waiting(void)
{
    hosts = must(calloc((size_t)job.count, sizeof *hosts));
    MPI_Allgather(job.host, sizeof job.host, MPI_CHAR, hosts, sizeof job.host, MPI_CHAR,
                  MPI_COMM_WORLD);
    MPI_Comm_dup(MPI_COMM_WORLD, &roll);
}

/* The rank that has called, or -1. */
static int next_caller(void)
{
    int found;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, roll, &found, &status);
    if (found)
        MPI_Recv(NULL, 0, MPI_BYTE, status.MPI_SOURCE, 0, roll, MPI_STATUS_IGNORE);
    return found ? status.MPI_SOURCE : -1;
}

static void listen_for(bool *answered, double seconds)
{
    for (double end = monotonic_seconds() + seconds; monotonic_seconds() < end;) {
        int caller = next_caller();
        answered[caller < 0 ? job.rank : caller] = true;
    }
}

static const char *silent_text(const bool *answered)
{
    const char *text = "";
    int count = 0;
    for (int rank = 0; rank < job.count; rank++) {
        if (!answered[rank] && count++ < MOST_NAMED)
            text = formatted("%s%srank %d on %s", text, count > 1 ? ", " : "", rank,
                             escaped(hosts[rank]));
    }
    if (count == 0)
        return "all ranks answer, but their exchange does not finish";
    return formatted("no answer from %s%s", text,
                     count > MOST_NAMED ? formatted(" and %d more", count - MOST_NAMED) : "");
}

static void call_the_roll(int first_caller, double seconds, const char *phase)
{
    bool *answered = must(calloc((size_t)job.count, sizeof *answered));
    MPI_Request *calls = must(calloc((size_t)job.count, sizeof(MPI_Request)));
    answered[first_caller] = true;
    for (int rank = 0; rank < job.count; rank++)
        MPI_Isend(NULL, 0, MPI_BYTE, rank, 0, roll, &calls[rank]);
    listen_for(answered, ROLL_CALL_SECONDS);
    /* The others leave the first one time to speak. */
    for (int rank = 0; rank < job.rank; rank++) {
        if (answered[rank])
            listen_for(answered, ROLL_CALL_SECONDS);
    }
    sd_error err;
    progress_clear();
    refuse(&err, SD_ERR_DEVICE, NULL,
           formatted("the job hangs after %g s, at or after the %s phase: %s", seconds, phase,
                     silent_text(answered)),
           "Check that host's GPUs (nvidia-smi), its kernel's log (dmesg) and its network. If it "
           "is only slow, raise --timeout.");
    report_error(&err);
    free(answered);
    MPI_Abort(MPI_COMM_WORLD, cli_finish(EXIT_NO));
    free(calls);
}

bool wait_for(MPI_Request *request, double seconds, const char *phase)
{
    double end = monotonic_seconds() + seconds;
    for (int done = 0; !done;) {
        if (MPI_Test(request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return false;
        int caller = done ? -1 : next_caller();
        if (!done && (caller >= 0 || monotonic_seconds() > end))
            call_the_roll(caller < 0 ? job.rank : caller, seconds, phase);
    }
    return true;
}
