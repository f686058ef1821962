/* The rounds of a replica check, and the public view of its report. */
#include "replica/exchange.h"
#include "replica/findings.h"

static bool run_round(sd_run *run)
{
    bool faults_before = run->report->summary.faults > 0;
    if (!sd_try_copies(run) || (run->options.stress_seconds > 0 && !sd_try_stress(run)) ||
        !sd_try_probe(run) || (run->weights && !sd_try_weights(run)) || !sd_try_training(run) ||
        !sd_settle(run))
        return false;
    bool is_last = run->round == run->options.rounds;
    if (run->options.dump && !faults_before && (is_last || run->report->summary.faults > 0))
        sd_keep(run, sd_dump(run, sd_run_error(run)));
    return sd_agree(run);
}

sd_status sd_replica_check(sd_replica_report **out, const sd_replica_options *options,
                           sd_error *err)
{
    sd_run run;
    bool ok = sd_run_start(&run, options);
    if (ok)
        run.work.total = run.options.rounds *
                         ((run.count - 1) * SD_LARGEST_COPY + run.report->summary.weight_bytes +
                          run.options.steps * sizeof(sd_network) +
                          (uint64_t)(run.options.stress_seconds * SD_STRESS_PROGRESS));
    while (ok && run.round < run.options.rounds) {
        run.round++;
        ok = run_round(&run);
    }
    if (!ok && run.round > 0 && sd_recover_from_hang(&run)) {
        run.report->summary.cut_short = true;
        ok = sd_settle(&run);
    }
    *out = ok ? run.report : NULL;
    if (ok)
        run.report = NULL;
    else if (err)
        *err = run.error;
    sd_run_finish(&run);
    return run.status;
}

void sd_replica_report_free(sd_replica_report *report)
{
    if (!report)
        return;
    sd_arena_free(&report->arena);
    free(report->faults.items);
    free(report);
}

const sd_replica_summary *sd_replica_summarize(const sd_replica_report *report)
{
    return report ? &report->summary : NULL;
}

const sd_replica_place *sd_replica_at(const sd_replica_report *report, size_t replica)
{
    return report && replica < report->summary.replicas ? &report->places[replica] : NULL;
}

const sd_fault *sd_replica_fault(const sd_replica_report *report, size_t index)
{
    return report && index < report->faults.count ? &report->faults.items[index].fault : NULL;
}

sd_agreement sd_replica_agreement(const sd_replica_report *report, sd_replica_part part,
                                  sd_phase phase)
{
    bool known = report && (size_t)part < SD_PART_COUNT && (size_t)phase < SD_STEP_PHASES;
    return known ? report->agreements[part][phase] : SD_AGREEMENT_NOT_HELD;
}

sd_link sd_replica_link(const sd_replica_report *report, size_t from, size_t to)
{
    if (!report)
        return SD_LINK_UNTESTED;
    size_t count = report->summary.replicas;
    return from < count && to < count ? report->links[from * count + to] : SD_LINK_UNTESTED;
}

const sd_stress_result *sd_replica_stress(const sd_replica_report *report, size_t replica,
                                          sd_stress_part part)
{
    bool known = sd_replica_at(report, replica) && report->stress && sd_stress_name(part);
    return known ? &report->stress[replica][part] : NULL;
}
