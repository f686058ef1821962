/* From what each check finds to the report's faults. */
#ifndef SD_REPLICA_FINDINGS_H
#define SD_REPLICA_FINDINGS_H

#include "replica/run.h"

/* Starts an exercise: no replica is spoiled yet. */
void sd_begin(sd_run *run, sd_phase phase);

/* As of the last sd_agree(). */
bool sd_any_spoiled(const sd_run *run);

void sd_find(sd_run *run, sd_replica *replica, sd_fault_kind kind, const char *format, ...)
    SD_PRINTF(4);

/* arrived is the host's copy of a destination that does not hold what was sent. */
void sd_find_bad_copy(sd_run *run, sd_replica *replica, size_t sender, const void *arrived,
                      size_t size);

/* For a replica whose queue has hung. */
void sd_find_hang(sd_run *run, sd_replica *replica);

/* Drops the findings that a hang may have caused, and clears the failure. All processes can then
 * settle. False if the run has failed in another way. */
bool sd_recover_from_hang(sd_run *run);

/* After sd_agree(), with the digest of a result first in each note, and its error against float64
 * as the number: finds the replicas that disagree with most of those on like devices. */
void sd_find_dissent(sd_run *run, const char *what);
void sd_find_dissent_of(sd_run *run, sd_replica *replica, const char *what);

/* The replica that outvotes this one there, or SD_NOBODY. */
size_t sd_outvoter(const sd_run *run, size_t index, bool *is_tie);

/* Ends a round: merges the findings of all processes into the report. */
bool sd_settle(sd_run *run);

bool sd_all_bytes_are(const void *data, size_t size, uint8_t byte);

#endif
