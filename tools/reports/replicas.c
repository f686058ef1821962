#include "reports/replicas.h"

#include "common/json.h"
#include "common/messages.h"
#include "common/replica_options.h"
#include "common/terminal.h"
#include "common/text.h"

#include <inttypes.h>
#include <string.h>

enum {
    WIDTH = 80,
    LABEL_WIDTH = 10,
    MOST_LISTED = 16, /* replicas, and so columns of the matrix, or failed links */
};

static bool is_gpu(const sd_replica_place *place)
{
    return strcmp(place->device, "cpu") != 0;
}

bool was_injected(const sd_fault *fault, const sd_replica_options *options)
{
    for (size_t i = 0; i < options->inject_count; i++) {
        if (options->inject[i].kind == fault->kind && options->inject[i].replica == fault->replica)
            return true;
    }
    return false;
}

static bool has_failed_link(const sd_replica_report *report, size_t replica)
{
    for (size_t other = 0; other < sd_replica_summarize(report)->replicas; other++) {
        if (sd_replica_link(report, replica, other) == SD_LINK_FAULT ||
            sd_replica_link(report, other, replica) == SD_LINK_FAULT)
            return true;
    }
    return false;
}

const char *fault_advice(const sd_replica_report *report, const sd_fault *fault,
                         const sd_replica_options *options)
{
    bool gpu = is_gpu(sd_replica_at(report, fault->replica));
    if (fault->kind == SD_FAULT_SYNC)
        return "In a training job, check that every rank runs backward() through the DDP wrapper, "
               "and outside no_sync() on the steps that update.";
    if (fault->kind == SD_FAULT_HANG && !has_failed_link(report, fault->replica))
        return "Keep jobs off this GPU, and look for Xid lines in the kernel's log (dmesg). If it "
               "is only busy with other programs, raise --timeout.";
    if (fault->kind == SD_FAULT_COPY && options->ranks)
        return gpu ? "Check that host's network adapter, and the GPU's slot (dmesg, nvidia-smi -q)."
                   : "Check that host's network adapter, and test its memory.";
    if (!gpu)
        return "Test this machine's memory, and look for machine check errors in the kernel's log.";
    if ((fault->kind == SD_FAULT_COPY || fault->kind == SD_FAULT_HANG) &&
        has_failed_link(report, fault->replica))
        return "Turn off PCIe ACS and the IOMMU, or boot with iommu=pt. Until then, train with DDP "
               "and NCCL_P2P_DISABLE=1, which avoids direct copies between GPUs.";
    if (fault->kind == SD_FAULT_COPY)
        return "Check the GPU's slot and riser, its error counts (nvidia-smi -q) and the kernel's "
               "log (dmesg).";
    return fault->certain
               ? "Keep jobs off this GPU. Check its ECC counts, heat and clocks (nvidia-smi -q), "
                 "and look for Xid lines in the kernel's log (dmesg)."
               : "Either of the devices may be the wrong one. Run again with a third of this "
                 "model, to get a majority.";
}

static void print_labelled(const char *label, const char *text)
{
    print_padded(label, LABEL_WIDTH);
    print_wrapped(stdout, text, LABEL_WIDTH, LABEL_WIDTH, WIDTH);
}

static const char *place_text(const sd_replica_place *place, bool with_host)
{
    const char *host = with_host ? formatted("%s, ", place->host) : "";
    return is_gpu(place)
               ? formatted("%s%s, %s at %s", host, place->device, place->model, place->bus)
               : formatted("%s%s", host, place->device);
}

typedef struct headcount {
    size_t hosts;
    size_t gpus; /* different ones */
    size_t on_gpus;
} headcount;

static headcount count_places(const sd_replica_report *report)
{
    headcount counts = {0};
    const sd_replica_place *place;
    for (size_t i = 0; (place = sd_replica_at(report, i)); i++) {
        bool new_host = true;
        bool new_gpu = is_gpu(place);
        for (size_t j = 0; j < i; j++) {
            const sd_replica_place *other = sd_replica_at(report, j);
            bool same_host = strcmp(place->host, other->host) == 0;
            new_host &= !same_host;
            /* Where each rank sees one GPU, all are called cuda:0. */
            new_gpu &= !same_host || strcmp(place->bus, other->bus) != 0 ||
                       strcmp(place->device, other->device) != 0;
        }
        counts.hosts += new_host;
        counts.gpus += new_gpu;
        counts.on_gpus += is_gpu(place);
    }
    return counts;
}

static void print_places(const sd_replica_report *report, bool with_hosts)
{
    size_t count = sd_replica_summarize(report)->replicas;
    if (count > MOST_LISTED) {
        print_labelled("Replicas:", formatted("%s; --json lists them", count_text(count)));
        return;
    }
    for (size_t i = 0; i < count; i++)
        print_labelled(i == 0 ? "Replicas:" : "",
                       formatted("%-2zu %s", i, place_text(sd_replica_at(report, i), with_hosts)));
}

static void print_exercises(const sd_replica_summary *summary)
{
    print_labelled("Probe:", formatted("the largest error against float64 is %.1e; %.0e is allowed",
                                       summary->probe_error, summary->tolerance));
    if (summary->weight_tensors > 0)
        print_labelled("Weights:",
                       formatted("%s (%s) copied and compared, %s of them multiplied by",
                                 counted(summary->weight_tensors, "tensor"),
                                 size_text(summary->weight_bytes),
                                 count_text(summary->weight_matrices)));
    const char *frozen =
        summary->frozen ? formatted(", %s frozen", counted(summary->frozen, "parameter")) : "";
    print_labelled(
        "Training:",
        formatted("%s as %s%s; loss from %.3f to %.3f", counted(summary->steps, "step"),
                  summary->mode == SD_MODE_DP ? "DataParallel" : "DistributedDataParallel", frozen,
                  summary->first_loss, summary->last_loss));
}

static void print_cell(const char *text, style colour, size_t width, bool last)
{
    fputs(paint(stdout, colour), stdout);
    print_padded(text, last ? 0 : width);
    printf("%s%s", paint(stdout, PLAIN), last ? "\n" : "");
}

static void print_agreements(const sd_replica_report *report)
{
    static const char *const parts[] = {"parameters", "gradients", "buffers", "optimizer state"};
    static const char *const words[] = {"-", "equal", "differs*", "FAULT"};
    static const style colours[] = {DIM, GREEN, PLAIN, RED};
    printf("\n%-18s", "After the");
    for (sd_phase phase = 0; phase <= SD_PHASE_UPDATE; phase++)
        print_cell(phase_name(phase), BOLD, 12, phase == SD_PHASE_UPDATE);
    for (sd_replica_part part = 0; part <= SD_PART_OPTIMIZER; part++) {
        printf("  %-16s", parts[part]);
        for (sd_phase phase = 0; phase <= SD_PHASE_UPDATE; phase++) {
            sd_agreement cell = sd_replica_agreement(report, part, phase);
            print_cell(words[cell], colours[cell], 12, phase == SD_PHASE_UPDATE);
        }
    }
    bool is_dp = sd_replica_summarize(report)->mode == SD_MODE_DP;
    printf("  * differs as expected: each replica has its own slice of the batch%s\n",
           is_dp ? ", and only\n    replica 0 is updated, which makes it the one that is saved"
                 : "");
    printf("  - not held by every replica at that point\n");
}

static void print_matrix(const sd_replica_report *report, size_t count)
{
    static const char *const words[][2] = {
        {"?", "?"}, {"ok", "ok"}, {"ok+", "ok+"}, {"FAULT", "BAD"}};
    static const style colours[] = {DIM, GREEN, GREEN, RED};
    bool narrow = count > 10;
    size_t width = narrow ? 4 : 6;
    bool seen[COUNT_OF(words)] = {0};
    printf("  %-10s", "from \\ to");
    for (size_t to = 0; to < count; to++)
        print_cell(formatted("%zu", to), BOLD, width, to + 1 == count);
    for (size_t from = 0; from < count; from++) {
        printf("  %-10zu", from);
        for (size_t to = 0; to < count; to++) {
            sd_link link = sd_replica_link(report, from, to);
            seen[link] |= from != to;
            print_cell(from == to ? "." : words[link][narrow], colours[link], width,
                       to + 1 == count);
        }
    }
    if (seen[SD_LINK_STAGED])
        puts("  + by way of host memory");
    if (seen[SD_LINK_UNTESTED])
        puts(sd_replica_summarize(report)->cut_short
                 ? "  ? not tested"
                 : "  ? not tested: the sender did not get its own data from the host");
}

static void print_failed_links(const sd_replica_report *report, size_t count)
{
    size_t passed = 0;
    size_t failed = 0;
    for (size_t from = 0; from < count; from++) {
        for (size_t to = 0; to < count; to++) {
            sd_link link = sd_replica_link(report, from, to);
            passed += link == SD_LINK_DIRECT || link == SD_LINK_STAGED;
            if (link == SD_LINK_FAULT && ++failed <= MOST_LISTED)
                printf("  %sFAULT%s from %zu to %zu\n", paint(stdout, RED), paint(stdout, PLAIN),
                       from, to);
        }
    }
    printf("  %s of %s pairs are ok%s\n", count_text(passed), count_text(count * (count - 1)),
           failed > MOST_LISTED ? "; --json lists all that are not" : "");
}

static void print_copies(const sd_replica_report *report)
{
    const sd_replica_summary *summary = sd_replica_summarize(report);
    printf("\nCopies of %s to %s between the replicas\n", size_text(summary->smallest_copy),
           size_text(summary->largest_copy));
    if (summary->replicas <= MOST_LISTED)
        print_matrix(report, summary->replicas);
    else
        print_failed_links(report, summary->replicas);
}

static void print_stress(const sd_replica_report *report)
{
    printf("\nStress: the products that were checked, and the memory that was swept\n  %-7s", "");
    for (sd_stress_part part = 0; part <= SD_STRESS_MEMORY; part++)
        print_cell(sd_stress_name(part), BOLD, 9, part == SD_STRESS_MEMORY);
    bool lacks = false;
    for (size_t i = 0; i < MOST_LISTED && sd_replica_at(report, i); i++) {
        printf("  %-7zu", i);
        for (sd_stress_part part = 0; part <= SD_STRESS_MEMORY; part++) {
            const sd_stress_result *result = sd_replica_stress(report, i, part);
            const char *amount = part == SD_STRESS_MEMORY ? size_text(result->amount)
                                                          : short_count_text(result->amount);
            print_cell(result->failed   ? "FAULT"
                       : result->amount ? amount
                                        : "-",
                       result->failed ? RED : GREEN, 9, part == SD_STRESS_MEMORY);
            lacks |= result->amount == 0;
        }
    }
    if (sd_replica_at(report, MOST_LISTED))
        puts("  ... --json lists all replicas");
    if (lacks)
        puts("  - not tested");
}

static const char *moment_text(const sd_fault *fault, uint64_t rounds)
{
    const char *phase = phase_name(fault->phase);
    const char *moment = fault->step
                             ? formatted("In the %s of step %s", phase, count_text(fault->step))
                         : fault->stress_part               ? "In the stress test"
                         : fault->phase == SD_PHASE_PROBE   ? "In the probe"
                         : fault->phase == SD_PHASE_COPIES  ? "In the test of copies"
                         : fault->phase == SD_PHASE_WEIGHTS ? "With the given weights"
                                                            : "Before the first step";
    return rounds == 1 ? moment
                       : formatted("%s, in round %s (%s of %s had this fault)", moment,
                                   count_text(fault->round), count_text(fault->rounds),
                                   counted(rounds, "round"));
}

static void print_indented(const char *text)
{
    fputs("  ", stdout);
    print_wrapped(stdout, text, 2, 2, WIDTH);
}

static void print_fault(const sd_replica_report *report, const sd_fault *fault,
                        const sd_replica_options *options)
{
    printf("%sFAULT:%s ", paint(stdout, RED), paint(stdout, PLAIN));
    print_wrapped(stdout,
                  formatted("a %s%s %son replica %zu (%s)%s", fault_name(fault->kind),
                            fault->kind == SD_FAULT_HANG ? "" : " fault",
                            fault->certain ? "" : "probably ", fault->replica,
                            place_text(sd_replica_at(report, fault->replica), options->ranks),
                            was_injected(fault, options) ? ", as injected" : ""),
                  strlen("FAULT: "), 2, WIDTH);
    print_indented(formatted("%s, %s.", moment_text(fault, sd_replica_summarize(report)->rounds),
                             fault->detail));
    if (fault->stress_part)
        print_indented(formatted("To start with the same %s data, add --seed %" PRIu64 ".",
                                 fault->stress_part, fault->seed));
    print_indented(formatted("%s%s", was_injected(fault, options) ? "If it were real: " : "",
                             fault_advice(report, fault, options)));
}

static void print_scope(const sd_replica_report *report, bool with_hosts)
{
    const sd_replica_summary *summary = sd_replica_summarize(report);
    headcount counts = count_places(report);
    const char *devices = counts.gpus == 0 ? "the CPU"
                          : counts.on_gpus < summary->replicas
                              ? formatted("%s and the CPU", counted(counts.gpus, "GPU"))
                              : counted(counts.gpus, "GPU");
    const char *gap = counts.gpus == 0 ? " No GPU was tested."
                      : with_hosts ? " Data went through MPI, so NCCL and direct copies between "
                                     "GPUs were not tested."
                      : counts.gpus == 1 ? " Copies between GPUs were not tested."
                                         : "";
    print_wrapped(stdout,
                  formatted("Tested: %s on %s%s, %s of %s in %s mode.%s%s",
                            counted(summary->replicas, "replica"), devices,
                            with_hosts ? formatted(" of %s", counted(counts.hosts, "host")) : "",
                            counted(summary->rounds, "round"), counted(summary->steps, "step"),
                            mode_name(summary->mode), gap,
                            summary->designs > 1
                                ? " Outputs were compared bit for bit only between like devices."
                                : ""),
                  0, 2, WIDTH);
}

static void print_verdict(const sd_replica_report *report, const sd_replica_options *options)
{
    size_t faults = sd_replica_summarize(report)->faults;
    putchar('\n');
    if (faults == 0)
        printf("%sOK:%s the replicas are equal wherever they must be.\n", paint(stdout, GREEN),
               paint(stdout, PLAIN));
    for (size_t i = 0; i < faults && i < MOST_LISTED; i++)
        print_fault(report, sd_replica_fault(report, i), options);
    if (faults > MOST_LISTED)
        printf("... and %s more; --json lists them all.\n", count_text(faults - MOST_LISTED));
    if (sd_replica_summarize(report)->cut_short)
        puts("The check ended there, so the later phases were not tested.");
    else
        print_scope(report, options->ranks);
}

static void suggest_diff(const sd_replica_report *report, const char *folder)
{
    const sd_fault *fault = sd_replica_fault(report, 0);
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    size_t other = fault && fault->replica > 0 ? fault->replica : 1;
    suggest(folder, "the replicas are saved here. To compare two:",
            formatted("sd-diff %s %s%s", shell_word(formatted("%s%sreplica0.pt", folder, slash)),
                      shell_word(formatted("%s%sreplica%zu.pt", folder, slash, other)),
                      sd_replica_summarize(report)->mode == SD_MODE_DDP ? " --replicas" : ""));
}

void report_replicas(const sd_replica_report *report, const sd_replica_options *options)
{
    bool is_whole = !sd_replica_summarize(report)->cut_short;
    if (cli.json) {
        replicas_as_json(report, options);
        json_finish();
    } else if (!cli.quiet) {
        print_places(report, options->ranks);
        if (is_whole) {
            print_exercises(sd_replica_summarize(report));
            print_agreements(report);
        }
        print_copies(report);
        if (options->stress_seconds > 0)
            print_stress(report);
        print_verdict(report, options);
    }
    if (options->dump && is_whole)
        suggest_diff(report, options->dump);
}
