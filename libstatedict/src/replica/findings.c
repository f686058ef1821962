#include "replica/findings.h"

#include "replica/exchange.h"

#include <stdarg.h>
#include <stdio.h>

void sd_begin(sd_run *run, sd_phase phase)
{
    run->phase = phase;
    run->step = 0;
    memset(run->notes, 0, run->count * sizeof *run->notes);
}

bool sd_any_spoiled(const sd_run *run)
{
    for (size_t i = 0; i < run->count; i++) {
        if (run->notes[i].spoiled)
            return true;
    }
    return false;
}

/* Room for a finding, or NULL if this round has its like already. */
static sd_finding *add_finding(sd_run *run, sd_replica *replica, sd_fault_kind kind, size_t sender)
{
    replica->note->spoiled = true;
    for (size_t i = 0; i < run->findings.count; i++) {
        const sd_finding *old = &run->findings.items[i];
        if (old->replica == replica->index && old->kind == kind && old->sender == sender)
            return NULL;
    }
    if (!SD_RESERVE(&run->findings, run->findings.count + 1)) {
        sd_keep(run, sd_fail_memory(sd_run_error(run)));
        return NULL;
    }
    /* Its padding travels too. */
    sd_finding *finding = memset(&run->findings.items[run->findings.count++], 0, sizeof *finding);
    finding->order = run->order;
    finding->replica = replica->index;
    finding->sender = sender;
    finding->kind = kind;
    finding->phase = run->phase;
    finding->step = run->step;
    finding->stress_part = run->stress_part;
    finding->seed = run->options.seed + run->stress_cycles;
    return finding;
}

void sd_find(sd_run *run, sd_replica *replica, sd_fault_kind kind, const char *format, ...)
{
    sd_finding *finding = add_finding(run, replica, kind, SD_NOBODY);
    if (!finding)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(finding->detail, sizeof finding->detail, format, args);
    va_end(args);
}

bool sd_all_bytes_are(const void *data, size_t size, uint8_t byte)
{
    const uint8_t *bytes = data;
    return bytes[0] == byte && sd_same_bits(bytes, bytes + 1, size - 1);
}

void sd_find_bad_copy(sd_run *run, sd_replica *replica, size_t sender, const void *arrived,
                      size_t size)
{
    sd_finding *finding = add_finding(run, replica, SD_FAULT_COPY, sender);
    if (!finding)
        return;
    char route[80] = "from the host to the device and back";
    if (sender == replica->index)
        snprintf(route, sizeof route, "within its own memory");
    else if (sender != SD_NOBODY)
        snprintf(route, sizeof route, "from replica %zu to replica %zu", sender, replica->index);
    snprintf(finding->detail, sizeof finding->detail,
             "a copy of %zu bytes %s reported success, but %s", size, route,
             sd_all_bytes_are(arrived, size, SD_SENTINEL) ? "nothing arrived"
             : sd_all_bytes_are(arrived, size, 0)         ? "delivered zeros"
                                                          : "delivered wrong bytes");
}

void sd_find_hang(sd_run *run, sd_replica *replica)
{
    const sd_queue *queue = &replica->model.queue;
    SD_FOR_LOCAL (other, run) {
        if (other->has_hung && sd_same_device(&other->model.queue.device, &queue->device))
            return;
    }
    replica->has_hung = true;
    size_t sender = replica->sender;
    sd_replica *blamed = sender == SD_NOBODY ? replica : &run->local[replica->receiver];
    sd_finding *finding = add_finding(run, blamed, SD_FAULT_HANG, sender);
    if (finding && sender == SD_NOBODY)
        snprintf(finding->detail, sizeof finding->detail, "its work was not done after %g s",
                 queue->timeout);
    else if (finding)
        snprintf(finding->detail, sizeof finding->detail,
                 "a copy from replica %zu (%s) to replica %zu (%s) was not done after %g s", sender,
                 run->identities[sender].device, blamed->index,
                 run->identities[blamed->index].device, queue->timeout);
}

bool sd_recover_from_hang(sd_run *run)
{
    if (run->cut_off || sd_error_cause(&run->error) != SD_CAUSE_HANG)
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < run->findings.count; i++) {
        const sd_finding *finding = &run->findings.items[i];
        if (finding->kind == SD_FAULT_HANG || finding->order < run->sound_order)
            run->findings.items[kept++] = *finding;
    }
    run->findings.count = kept;
    run->status = SD_OK;
    return true;
}

static bool has_vote(const sd_run *run, size_t voter, size_t design)
{
    return run->designs[voter] == design && !run->notes[voter].spoiled;
}

static size_t count_votes(const sd_run *run, size_t candidate)
{
    size_t votes = 0;
    for (size_t i = 0; i < run->count; i++)
        votes += has_vote(run, i, run->designs[candidate]) &&
                 sd_same_digest(run->notes[i].digests, run->notes[candidate].digests);
    return votes;
}

/* A tie goes to the result that is nearer to float64. */
size_t sd_outvoter(const sd_run *run, size_t index, bool *is_tie)
{
    const sd_note *own = &run->notes[index];
    size_t own_votes = count_votes(run, index);
    size_t winner = SD_NOBODY;
    for (size_t i = 0; i < run->count && !own->spoiled; i++) {
        const sd_note *rival = &run->notes[i];
        if (!has_vote(run, i, run->designs[index]) || sd_same_digest(rival->digests, own->digests))
            continue;
        size_t votes = count_votes(run, i);
        *is_tie = votes <= own_votes;
        if (votes > own_votes)
            return i;
        bool nearer = rival->number < own->number || (rival->number == own->number && i < index);
        if (votes == own_votes && nearer)
            winner = i;
    }
    return winner;
}

void sd_find_dissent_of(sd_run *run, sd_replica *replica, const char *what)
{
    bool is_tie = false;
    if (sd_outvoter(run, replica->index, &is_tie) == SD_NOBODY)
        return;
    sd_finding *finding = add_finding(run, replica, SD_FAULT_COMPUTE, SD_NOBODY);
    /* Its vote still counts when the next replica is judged, as in another process. */
    replica->note->spoiled = false;
    if (!finding)
        return;
    finding->uncertain = is_tie;
    snprintf(finding->detail, sizeof finding->detail, "%s differs%s from %s", what,
             run->phase == SD_PHASE_STRESS ? "" : " in its last bits",
             is_tie ? "that of a like device, and neither has a majority"
                    : "that of most like devices");
}

void sd_find_dissent(sd_run *run, const char *what)
{
    SD_FOR_LOCAL (replica, run)
        sd_find_dissent_of(run, replica, what);
}

static bool all_links_fail(const sd_replica_report *report, size_t replica, bool outgoing)
{
    for (size_t other = 0; other < report->summary.replicas; other++) {
        sd_link link = outgoing ? sd_replica_link(report, replica, other)
                                : sd_replica_link(report, other, replica);
        if (other != replica && link != SD_LINK_FAULT)
            return false;
    }
    return true;
}

/* A bad copy is the receiver's, unless the sender reaches nobody while others reach the receiver.
 */
static size_t culprit_of(const sd_replica_report *report, const sd_finding *finding)
{
    bool sender_is_mute = finding->sender != SD_NOBODY &&
                          all_links_fail(report, finding->sender, true) &&
                          !all_links_fail(report, finding->replica, false);
    return sender_is_mute ? finding->sender : finding->replica;
}

static bool record_fault(sd_run *run, const sd_finding *finding)
{
    sd_replica_report *report = run->report;
    size_t culprit = culprit_of(report, finding);
    for (size_t i = 0; i < report->faults.count; i++) {
        sd_recorded_fault *old = &report->faults.items[i];
        if (old->fault.replica == culprit && old->fault.kind == finding->kind) {
            old->fault.rounds += old->last_round != run->round;
            old->last_round = run->round;
            return true;
        }
    }
    sd_fault fault = {.replica = culprit,
                      .kind = finding->kind,
                      .phase = finding->phase,
                      .round = run->round,
                      .step = finding->step,
                      .rounds = 1,
                      .certain = !finding->uncertain,
                      .detail = sd_arena_text(&report->arena, sd_text_of(finding->detail))};
    if (finding->phase == SD_PHASE_STRESS) {
        fault.stress_part = sd_stress_name(finding->stress_part);
        fault.seed = finding->seed;
    }
    return fault.detail && SD_PUSH(&report->faults, (sd_recorded_fault){fault, run->round});
}

static int compare_findings(const void *first, const void *second)
{
    const sd_finding *a = first;
    const sd_finding *b = second;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    if (a->replica != b->replica)
        return a->replica < b->replica ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a->sender > b->sender) - (a->sender < b->sender);
}

/* Afterwards every process has the findings of all. */
static bool pool_findings(sd_run *run)
{
    size_t own = run->findings.count;
    run->local->note->findings = own;
    if (!sd_agree(run))
        return false;
    size_t total = 0;
    for (size_t i = 0; i < run->count; i++)
        total += run->notes[i].findings;
    if (!SD_RESERVE(&run->findings, total))
        sd_keep(run, sd_fail_memory(sd_run_error(run)));
    if (!sd_agree(run))
        return false;
    for (size_t i = 0; i < run->count; i++) {
        size_t count = run->notes[i].findings;
        bool is_own = i == run->local->index;
        if (count > 0)
            run->exchange->announce(run, i,
                                    run->findings.items + (is_own ? 0 : run->findings.count),
                                    count * sizeof(sd_finding));
        run->findings.count += is_own ? 0 : count;
    }
    return run->status == SD_OK;
}

bool sd_settle(sd_run *run)
{
    if (!pool_findings(run))
        return false;
    sd_finding *findings = run->findings.items;
    size_t count = run->findings.count;
    if (count > 1)
        qsort(findings, count, sizeof *findings, compare_findings);
    for (size_t i = 0; i < count; i++) {
        if (findings[i].sender != SD_NOBODY && findings[i].sender != findings[i].replica)
            run->report->links[findings[i].sender * run->count + findings[i].replica] =
                SD_LINK_FAULT;
    }
    for (size_t i = 0; i < count; i++) {
        if (!record_fault(run, &findings[i]))
            sd_keep(run, sd_fail_memory(sd_run_error(run)));
    }
    run->findings.count = 0;
    run->report->summary.faults = run->report->faults.count;
    return sd_agree(run);
}
