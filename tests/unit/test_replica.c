/* The replica check as a library call. The tool's tests cover the training and its faults. */
#include "support.h"

#include <string.h>

static sd_replica_options on_the_cpu(void)
{
    return (sd_replica_options){sizeof(sd_replica_options), .devices = "cpu,cpu", .steps = 2};
}

START_TEST(the_report_describes_an_injected_fault)
{
    sd_replica_options options = on_the_cpu();
    options.mode = SD_MODE_DDP;
    options.rounds = 2;
    options.inject = &(sd_injection){SD_FAULT_SYNC, 1};
    options.inject_count = 1;
    sd_replica_report *report;
    OK(sd_replica_check(&report, &options, &err));
    const sd_fault *fault = sd_replica_fault(report, 0);
    ck_assert(fault->replica == 1 && fault->kind == SD_FAULT_SYNC && fault->certain);
    ck_assert(fault->phase == SD_PHASE_EXCHANGE && fault->step == 1 && fault->rounds == 2);
    ck_assert(!sd_replica_fault(report, 1) && !sd_replica_at(report, 2));
    ck_assert_int_eq(sd_replica_agreement(report, SD_PART_PARAMETERS, SD_PHASE_UPDATE),
                     SD_AGREEMENT_FAULT);
    ck_assert_int_eq(sd_replica_agreement(report, SD_PART_BUFFERS, SD_PHASE_PROBE),
                     SD_AGREEMENT_NOT_HELD);
    ck_assert_int_eq(sd_replica_link(report, 1, 0), SD_LINK_DIRECT);
    ck_assert_int_eq(sd_replica_link(report, 1, 2), SD_LINK_UNTESTED);
    sd_replica_report_free(report);
}
END_TEST

typedef struct watcher {
    uint64_t done;
    uint64_t total;
    bool cancels;
} watcher;

static bool watch(void *context, uint64_t done, uint64_t total)
{
    watcher *seen = context;
    seen->done = done;
    seen->total = total;
    return !seen->cancels;
}

START_TEST(progress_reaches_its_total_and_can_cancel)
{
    watcher seen = {0};
    sd_checkpoint *weights = open_fixture("prefix/plain.pt");
    sd_replica_options options = on_the_cpu();
    options.weights = weights;
    options.work = &(sd_work_options){sizeof(sd_work_options), .progress = watch, .context = &seen};
    sd_replica_report *report;
    OK(sd_replica_check(&report, &options, &err));
    ck_assert(seen.done > 0 && seen.done == seen.total);
    sd_replica_report_free(report);
    seen.cancels = true;
    FAILS(sd_replica_check(&report, &options, &err), SD_ERR_CANCELLED, "cancelled");
    ck_assert(!report && seen.done < seen.total);
    sd_checkpoint_free(weights);
}
END_TEST

static bool fail_to_broadcast(void *context, void *data, size_t size, size_t root)
{
    (void)data, (void)size, (void)root;
    return ++*(int *)context < 0;
}

static bool fail_to_gather(void *context, const void *own, void *all, size_t size)
{
    (void)own;
    return fail_to_broadcast(context, all, size, 0);
}

static bool fail_to_send(void *context, const void *sent, size_t to, void *received, size_t from,
                         size_t size)
{
    (void)to, (void)from;
    return fail_to_gather(context, sent, received, size);
}

START_TEST(a_failed_collective_ends_the_check)
{
    int calls = 0;
    sd_ranks ranks = {sizeof ranks,      .rank = 1,      .count = 2,     .context = &calls,
                      fail_to_broadcast, fail_to_gather, fail_to_gather, fail_to_send};
    sd_replica_options options = on_the_cpu();
    options.ranks = &ranks;
    sd_replica_report *report;
    FAILS(sd_replica_check(&report, &options, &err), SD_ERR_IO, "rank 1 lost contact");
    ck_assert_int_eq(calls, 1);
    ranks.gather = NULL;
    FAILS(sd_replica_check(&report, &options, &err), SD_ERR_ARGUMENT, "incomplete");
}
END_TEST

START_TEST(unknown_values_are_refused)
{
    sd_replica_options options = on_the_cpu();
    sd_replica_report *report;
    options.inject = &(sd_injection){0};
    options.inject_count = 1;
    FAILS(sd_replica_check(&report, &options, &err), SD_ERR_ARGUMENT, "kind of fault");
    options.mode = (sd_replica_mode)2;
    ck_assert_int_eq(sd_replica_check(&report, &options, NULL), SD_ERR_ARGUMENT);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_report_describes_an_injected_fault);
    tcase_add_test(tests, progress_reaches_its_total_and_can_cancel);
    tcase_add_test(tests, a_failed_collective_ends_the_check);
    tcase_add_test(tests, unknown_values_are_refused);
}
