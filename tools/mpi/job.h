/* This process as a rank of an MPI job. Rank 0 alone speaks, and all end with its exit status.
 * An error in MPI itself ends the whole job, as is MPI's default. */
#ifndef SD_TOOLS_MPI_JOB_H
#define SD_TOOLS_MPI_JOB_H

#include "common/cli.h"

#include <mpi.h>

typedef struct job_place {
    int rank;
    int count; /* at least 2 */
    int local_rank;
    char host[256];
} job_place;

extern job_place job;

/* cli_start(), then check, which may be NULL and may call cli_usage_error(), and MPI's start. */
void job_start(const cli_tool *tool, int argc, char **argv, void (*check)(void));

/* Every rank calls it with its own result. If any failed, all get the first one's error, with its
 * rank and host. */
sd_status job_agree(sd_status status, sd_error *err);

/* On rank 0, reports the error. Returns EXIT_TROUBLE. */
int job_report_error(const sd_error *err);

/* What main() returns. Only rank 0's status counts. */
int job_finish(int status);

#endif
