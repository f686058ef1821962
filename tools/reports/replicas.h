/* The report of a replica check. */
#ifndef SD_TOOLS_REPORTS_REPLICAS_H
#define SD_TOOLS_REPORTS_REPLICAS_H

#include "common/cli.h"

/* As text or JSON, as the options say. */
void report_replicas(const sd_replica_report *report, const sd_replica_options *options);

void replicas_as_json(const sd_replica_report *report, const sd_replica_options *options);

/* What to try. */
const char *fault_advice(const sd_replica_report *report, const sd_fault *fault,
                         const sd_replica_options *options);

bool was_injected(const sd_fault *fault, const sd_replica_options *options);

#endif
