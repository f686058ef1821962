#include "common/replica_options.h"

#include "common/messages.h"
#include "common/progress.h"
#include "common/text.h"
#include "os/os.h"

#include <ctype.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static sd_replica_options given = {
    .struct_size = sizeof given, .steps = 5, .rounds = 1, .timeout = NAN};
static const char *mode_text = "dp";
static const char *weights;
static cli_list frozen;
static cli_list injected;
static sd_injection *injections;

const cli_option replica_options[] = {
    {0, "devices", "LIST", "such as cuda:0,cuda:1 or cpu,cpu (default: all GPUs)",
     .text = &given.devices},
    {0, "stress", "SECONDS",
     "also work the devices hard: products in every precision, and most of their memory",
     .real = &given.stress_seconds},
    {0, "mode", "dp|ddp", "train as DataParallel (the default) or DistributedDataParallel does",
     .text = &mode_text},
    {0, "steps", "N", "train for N steps (default 5)", .number = &given.steps},
    {0, "seed", "N", "of the model and its data (default 0)", .number = &given.seed},
    {0, "repeat", "N", "make the whole check N times, to catch a fault that comes and goes",
     .number = &given.rounds},
    {0, "timeout", "SECONDS", "call it a hang if a device's work takes longer (default 60)",
     .real = &given.timeout},
    {0, "freeze", "GLOB", "do not train the parameters that match; may be repeated",
     .list = &frozen},
    {0, "weights", "FILE", "also copy this checkpoint between the devices, and multiply by it",
     .text = &weights},
    {0, "inject", "FAULT:REPLICA", "cause a copy, compute, sync or memory fault; may be repeated",
     .list = &injected},
    {0, "dump", "DIR", "write each replica, the initial model and the batches as checkpoints",
     .text = &given.dump},
    {'f', "force", NULL, "replace the files of an earlier dump", .flag = &given.replace},
    {0},
};

const char *fault_name(sd_fault_kind kind)
{
    static const char *const names[] = {"", "copy", "compute", "sync", "memory", "hang"};
    return names[kind];
}

const char *phase_name(sd_phase phase)
{
    static const char *const names[] = {"broadcast", "forward", "backward", "exchange", "update",
                                        "copies",    "probe",   "weights",  "stress"};
    return names[phase];
}

const char *mode_name(sd_replica_mode mode)
{
    return mode == SD_MODE_DP ? "dp" : "ddp";
}

static sd_injection parse_injection(const char *text)
{
    for (sd_fault_kind kind = SD_FAULT_COPY; kind <= SD_FAULT_MEMORY; kind++) {
        size_t length = strlen(fault_name(kind));
        if (strncmp(text, fault_name(kind), length) != 0 || text[length] != ':' ||
            !isdigit((unsigned char)text[length + 1]))
            continue;
        char *end;
        size_t replica = strtoul(text + length + 1, &end, 10);
        if (!*end)
            return (sd_injection){kind, replica};
    }
    cli_usage_error(
        "--inject takes copy, compute, sync or memory and a replica, as in copy:1, not '%s'", text);
}

sd_replica_options replica_settings(void)
{
    given.mode = strcmp(mode_text, mode_name(SD_MODE_DP)) == 0 ? SD_MODE_DP : SD_MODE_DDP;
    if (strcmp(mode_text, mode_name(given.mode)) != 0)
        cli_usage_error("--mode is dp or ddp, not '%s'", mode_text);
    if (given.steps == 0 || given.rounds == 0)
        cli_usage_error("--%s must be at least 1", given.steps == 0 ? "steps" : "repeat");
    if (given.timeout == 0)
        cli_usage_error("--timeout must be above 0");
    given.timeout = isnan(given.timeout) ? sd_gpu_timeout() : given.timeout;
    injections = must(calloc(injected.count + 1, sizeof *injections));
    for (size_t i = 0; i < injected.count; i++)
        injections[i] = parse_injection(injected.items[i]);
    given.inject = injections;
    given.inject_count = injected.count;
    given.freeze = frozen.items;
    given.freeze_count = frozen.count;
    return given;
}

sd_status open_replica_weights(sd_checkpoint **out, sd_error *err)
{
    *out = NULL;
    return weights ? cli_open(out, weights, err) : SD_OK;
}

static _Atomic(const char *) latest_phase = "start";

const char *current_phase(void)
{
    return latest_phase;
}

double longest_silence(void)
{
    return 3 * given.timeout;
}

static void note_heartbeat(void *context, sd_phase phase)
{
    (void)context;
    latest_phase = phase_name(phase);
    watchdog_feed(longest_silence());
}

/* The main thread is stuck, so this one may use what is that thread's. */
static void give_up(void)
{
    sd_error err;
    progress_clear();
    refuse(&err, SD_ERR_DEVICE, NULL,
           formatted("a call to the GPU driver has not returned after %g s; the last phase that "
                     "answered was the %s",
                     longest_silence(), current_phase()),
           "Check whether nvidia-smi answers, and look for Xid lines in the kernel's log (dmesg). "
           "To find the GPU, try each alone, as with --devices cuda:0,cuda:0.");
    _Exit(cli_finish(report_error(&err)));
}

sd_status check_replicas(sd_replica_report **out, sd_replica_options *options, sd_error *err)
{
    options->work = progress_start("Checking");
    options->heartbeat = note_heartbeat;
    /* Among ranks, the others notice. */
    if (!options->ranks &&
        (!options->devices || !strstr(options->devices, "cpu") || strstr(options->devices, "cuda")))
        watchdog_start(longest_silence(), give_up);
    sd_status status = sd_replica_check(out, options, err);
    watchdog_stop();
    progress_clear();
    if (status != SD_OK && sd_error_cause(err) == SD_CAUSE_GPU_UNUSABLE)
        advise_more(err, options->ranks
                             ? "To run the same check without GPUs, use --devices cpu."
                             : "To run the same check without a GPU, use --devices cpu,cpu.");
    if (status == SD_ERR_EXISTS)
        advise(err, "Add --force to replace the earlier dump, or choose another folder.");
    return status;
}
