/* The command line of the replica check, with or without MPI. */
#ifndef SD_TOOLS_REPLICA_OPTIONS_H
#define SD_TOOLS_REPLICA_OPTIONS_H

#include "common/cli.h"

extern const cli_option replica_options[];

/* What they say. Ends the process after a mistake. */
sd_replica_options replica_settings(void);

/* Opens the file of --weights; *out is NULL if there is none. */
sd_status open_replica_weights(sd_checkpoint **out, sd_error *err);

/* sd_replica_check(), with a progress bar and with advice that names the options. */
sd_status check_replicas(sd_replica_report **out, sd_replica_options *options, sd_error *err);

const char *fault_name(sd_fault_kind kind);
const char *phase_name(sd_phase phase);
const char *mode_name(sd_replica_mode mode);

/* While it runs: the phase that last made progress, and the seconds after which a process that has
 * not must be stuck. A hang that the library can see is reported well before that. */
const char *current_phase(void);
double longest_silence(void);

#endif
