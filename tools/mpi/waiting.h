/* A deadline for MPI's operations, and finding out which ranks keep the others waiting. */
#ifndef SD_TOOLS_MPI_WAITING_H
#define SD_TOOLS_MPI_WAITING_H

#include "mpi/job.h"

/* Every rank calls it once, before the rest. */
void prepare_waiting(void);

/* If the request is not done in time, the ranks that still answer call the roll. The first of them
 * names the hosts of the others and the phase, and ends the job with EXIT_NO. */
bool wait_for(MPI_Request *request, double seconds, const char *phase);

#endif
