/* From the caller's options to replicas that are ready on their devices. */
#include "os/os.h"
#include "replica/exchange.h"

#include <fnmatch.h>

enum { DEFAULT_STEPS = 5 };

/* Keeps every size that derives from a count of steps or rounds far from overflow. */
static const uint64_t MAX_COUNT = 1000000000;

typedef SD_VECTOR(sd_device) device_list;

static sd_status list_all_gpus(device_list *devices, sd_error *err)
{
    const sd_backend *backend;
    int count;
    sd_status status = sd_find_gpus(&backend, &count, "no GPU to check", err);
    for (int i = 0; status == SD_OK && i < (count > 1 ? count : 2); i++) {
        if (!SD_PUSH(devices, sd_gpu_at(backend, i % count)))
            status = sd_fail_memory(err);
    }
    return status;
}

static sd_status list_devices(device_list *devices, const char *names, sd_error *err)
{
    if (!names || strcmp(names, "all") == 0)
        return list_all_gpus(devices, err);
    for (;; names++) {
        names += strspn(names, " ");
        size_t size = strcspn(names, ",");
        sd_device device;
        sd_status status = sd_device_find(&device, (sd_text){names, size}, err);
        if (status != SD_OK)
            return status;
        if (!SD_PUSH(devices, device))
            return sd_fail_memory(err);
        names += size;
        if (!*names)
            return SD_OK;
    }
}

static sd_status choose_devices(const sd_run *run, device_list *devices, sd_error *err)
{
    const char *names = run->options.devices;
    sd_status status = list_devices(devices, names, err);
    if (status == SD_ERR_DEVICE)
        sd_error_set_cause(err, SD_CAUSE_GPU_UNUSABLE);
    if (status != SD_OK || run->options.ranks || devices->count > 1)
        return status;
    sd_error_fill(err, SD_ERR_ARGUMENT, "one replica has nothing to be compared with");
    sd_advise(err, "For two replicas on one device, name it twice: %s,%s.", names, names);
    return SD_ERR_ARGUMENT;
}

static sd_status freeze(sd_training_settings *settings, const char *pattern, sd_error *err)
{
    bool matched = false;
    bool trains = false;
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++) {
        const sd_network_entry *entry = &sd_network_entries[i];
        if (entry->is_parameter &&
            (fnmatch(pattern, entry->key, 0) == 0 || fnmatch(pattern, sd_bare_key(entry), 0) == 0))
            matched = settings->frozen[i] = true;
        trains |= sd_is_trained(settings, i);
    }
    if (matched && trains)
        return SD_OK;
    sd_error_fill(err, SD_ERR_ARGUMENT, "cannot freeze '%s': %s", pattern,
                  matched ? "nothing would be left to train" : "no parameter matches");
    sd_advise(err, "The parameters are 0.weight, 0.bias, 1.weight, 1.bias, 3.weight and 3.bias.");
    return SD_ERR_ARGUMENT;
}

static sd_status inject(sd_run *run, sd_injection injection, sd_error *err)
{
    if (injection.kind < SD_FAULT_COPY || injection.kind > SD_FAULT_MEMORY)
        return sd_fail(err, SD_ERR_ARGUMENT, "the kind of fault to inject is unknown");
    if (injection.kind == SD_FAULT_MEMORY && run->options.stress_seconds == 0)
        return sd_fail(err, SD_ERR_ARGUMENT, "only the stress test could find a memory fault");
    if (injection.replica >= run->count)
        return sd_fail(err, SD_ERR_ARGUMENT,
                       "cannot inject a fault into replica %zu: the replicas are 0 to %zu",
                       injection.replica, run->count - 1);
    SD_FOR_LOCAL (replica, run) {
        if (replica->index == injection.replica)
            replica->injected |= 1U << injection.kind;
        replica->model.miscomputes = sd_is_injected(replica, SD_FAULT_COMPUTE);
    }
    return SD_OK;
}

static sd_status apply_options(sd_run *run, sd_error *err)
{
    const sd_replica_options *options = &run->options;
    if (options->mode != SD_MODE_DP && options->mode != SD_MODE_DDP)
        return sd_fail(err, SD_ERR_ARGUMENT, "the mode is unknown");
    if (options->steps > MAX_COUNT || options->rounds > MAX_COUNT)
        return sd_fail(err, SD_ERR_ARGUMENT, "there can be at most a billion steps or rounds");
    if (!(options->stress_seconds >= 0 && options->stress_seconds <= 1e9 && options->timeout >= 0))
        return sd_fail(err, SD_ERR_ARGUMENT, "a time is negative, or above a billion seconds");
    /* DataParallel takes the mean over the whole batch, and DDP each rank's own. */
    run->settings.loss_scale =
        1 / (float)(SD_ROWS * (options->mode == SD_MODE_DP ? run->count : 1));
    sd_status status = SD_OK;
    for (size_t i = 0; status == SD_OK && i < options->freeze_count; i++)
        status = freeze(&run->settings, options->freeze[i], err);
    for (size_t i = 0; status == SD_OK && i < options->inject_count; i++)
        status = inject(run, options->inject[i], err);
    if (status == SD_OK && options->weights)
        status = sd_weights_prepare(run, err);
    return status;
}

static sd_status open_replica(sd_run *run, sd_replica *replica, const sd_device *device,
                              sd_error *err)
{
    sd_identity *identity = &run->identities[replica->index];
    memcpy(identity->device, device->name, sizeof identity->device);
    replica->seen = malloc(sizeof(sd_network));
    replica->earlier = malloc(sizeof(sd_network));
    if (!replica->seen || !replica->earlier)
        return sd_fail_memory(err);
    sd_outcome outcome = device->backend->describe(device->index, &identity->facts);
    sd_status status = sd_outcome_status(outcome, device->name, err);
    if (status == SD_OK)
        status = sd_queue_open(&replica->model.queue, device, err);
    if (run->options.timeout > 0)
        replica->model.queue.timeout = run->options.timeout;
    void *memory = NULL;
    if (status == SD_OK)
        status = sd_device_allocate(device, sizeof(sd_network), &memory, err);
    replica->model.memory = memory;
    return status;
}

static sd_status adopt_ranks(sd_run *run, sd_error *err)
{
    sd_ranks *ranks = &run->ranks;
    sd_options_copy(ranks, sizeof *ranks, run->options.ranks);
    if (!ranks->broadcast || !ranks->gather || !ranks->all_gather || !ranks->send_receive ||
        ranks->rank >= ranks->count)
        return sd_fail(err, SD_ERR_ARGUMENT, "the description of the ranks is incomplete");
    if (ranks->count < 2) {
        sd_error_fill(err, SD_ERR_ARGUMENT, "one rank has nothing to be compared with");
        sd_advise(err, "Start the job with two ranks or more.");
        return SD_ERR_ARGUMENT;
    }
    run->exchange = &sd_exchange_across_ranks;
    run->count = ranks->count;
    run->staging = malloc(sd_staging_size(run->count));
    return run->staging ? SD_OK : sd_fail_memory(err);
}

/* What it takes to talk to the other processes at all. */
static bool allocate_tables(sd_run *run)
{
    size_t local_count = run->options.ranks ? 1 : run->count;
    run->identities = sd_run_allocate(run, run->count, sizeof *run->identities);
    run->designs = sd_run_allocate(run, run->count, sizeof *run->designs);
    run->notes = sd_run_allocate(run, run->count, sizeof *run->notes);
    run->local = sd_run_allocate(run, local_count, sizeof *run->local);
    run->reference = sd_run_allocate(run, 1, sizeof *run->reference);
    run->report = sd_run_allocate(run, 1, sizeof *run->report);
    if (run->status != SD_OK)
        return false;
    run->local_count = local_count;
    for (size_t i = 0; i < local_count; i++) {
        size_t index = run->ranks.rank + i;
        run->local[i] =
            (sd_replica){.index = index, .note = &run->notes[index], .sender = SD_NOBODY};
        sd_os_host_name(run->identities[index].host, sizeof run->identities->host);
    }
    return true;
}

static const char *printable(sd_arena *arena, const char *text, size_t limit)
{
    char escaped[1024];
    sd_text_escape(escaped, sizeof escaped, text, strnlen(text, limit));
    return sd_arena_text(arena, sd_text_of(escaped));
}

#define PRINTABLE(arena, field) printable(arena, field, sizeof(field))

static bool are_alike(const sd_device_facts *a, const sd_device_facts *b)
{
    return strncmp(a->model, b->model, sizeof a->model) == 0 &&
           sd_same_bits(a->design, b->design, sizeof a->design);
}

static sd_status start_report(sd_run *run, sd_error *err)
{
    sd_replica_report *report = run->report;
    sd_replica_summary *summary = &report->summary;
    summary->replicas = run->count;
    summary->mode = run->options.mode;
    summary->steps = run->options.steps;
    summary->rounds = run->options.rounds;
    summary->tolerance = SD_TOLERANCE;
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++)
        summary->frozen += run->settings.frozen[i];
    report->links = sd_arena_alloc(&report->arena, run->count * run->count);
    report->places = sd_arena_alloc(&report->arena, run->count * sizeof *report->places);
    if (run->options.stress_seconds > 0)
        report->stress = sd_arena_alloc(&report->arena, run->count * sizeof *report->stress);
    bool ok =
        report->links && report->places && (report->stress || run->options.stress_seconds == 0);
    for (size_t i = 0; ok && i < run->count; i++) {
        const sd_identity *identity = &run->identities[i];
        sd_replica_place *place = &report->places[i];
        place->host = PRINTABLE(&report->arena, identity->host);
        place->device = PRINTABLE(&report->arena, identity->device);
        place->model = PRINTABLE(&report->arena, identity->facts.model);
        place->bus = PRINTABLE(&report->arena, identity->facts.bus);
        ok = place->host && place->device && place->model && place->bus;
        while (!are_alike(&run->identities[run->designs[i]].facts, &identity->facts))
            run->designs[i]++;
        summary->designs += run->designs[i] == i;
    }
    return ok ? SD_OK : sd_fail_memory(err);
}

/* Ranks that followed different plans would wait for each other for ever, or blame each other. */
static sd_status compare_plans(sd_run *run, sd_error *err)
{
    const sd_replica_options *options = &run->options;
    uint64_t extras = (options->weights ? 1U : 0) | (options->dump ? 2U : 0);
    uint64_t frozen = 0;
    for (size_t i = 0; i < SD_NETWORK_ENTRIES; i++)
        frozen |= (uint64_t)run->settings.frozen[i] << i;
    uint64_t plan[] = {options->mode,
                       options->steps,
                       options->rounds,
                       options->seed,
                       frozen,
                       extras,
                       (uint64_t)ceil(options->stress_seconds * 1000)};
    SD_FOR_LOCAL (replica, run)
        memcpy(run->identities[replica->index].plan, plan, sizeof plan);
    run->exchange->share(run, run->identities, sizeof *run->identities);
    for (size_t i = 1; i < run->count && run->status == SD_OK; i++) {
        if (!sd_same_bits(run->identities[i].plan, run->identities[0].plan, sizeof plan))
            return sd_fail(err, SD_ERR_ARGUMENT,
                           "rank %zu on %s was given other options than rank 0", i,
                           run->identities[i].host);
    }
    return run->status;
}

static void open_replicas(sd_run *run, device_list *devices)
{
    sd_error *err = &run->error;
    if (!sd_keep(run, apply_options(run, err)) ||
        (run->options.ranks && !sd_keep(run, choose_devices(run, devices, err))))
        return;
    for (size_t i = 0; i < run->local_count && i < devices->count && run->status == SD_OK; i++) {
        const sd_device *device = &devices->items[(run->ranks.local_rank + i) % devices->count];
        sd_keep(run, open_replica(run, &run->local[i], device, err));
    }
    if (run->status == SD_OK && run->options.dump)
        sd_keep(run, sd_dump_prepare(run, err));
}

bool sd_run_start(sd_run *run, const sd_replica_options *options)
{
    *run = (sd_run){.exchange = &sd_exchange_in_process, .phase = SD_PHASE_COPIES};
    if (!sd_keep(run, sd_options_take(&run->options, sizeof run->options, options, &run->error)))
        return false;
    run->options.steps = run->options.steps ? run->options.steps : DEFAULT_STEPS;
    run->options.rounds = sd_max(run->options.rounds, 1);
    run->work = sd_work_start(run->options.work);
    device_list devices = {0};
    if (run->options.ranks) {
        run->status = adopt_ranks(run, &run->error);
    } else {
        run->status = choose_devices(run, &devices, &run->error);
        run->count = devices.count;
    }
    bool ready = run->status == SD_OK && allocate_tables(run);
    if (ready)
        open_replicas(run, &devices);
    free(devices.items);
    if (!ready || !sd_agree(run) || !sd_keep(run, compare_plans(run, &run->error)))
        return false;
    sd_keep(run, start_report(run, sd_run_error(run)));
    return sd_agree(run);
}

void sd_run_finish(sd_run *run)
{
    for (size_t i = 0; i < run->local_count; i++) {
        sd_replica *replica = &run->local[i];
        sd_queue_close(&replica->model.queue);
        sd_device_release(&replica->model.queue.device, replica->model.memory);
        free(replica->seen);
        free(replica->earlier);
    }
    sd_replica_report_free(run->report);
    sd_listing_free(run->weights);
    free(run->findings.items);
    free(run->reference);
    free(run->local);
    free(run->notes);
    free(run->designs);
    free(run->identities);
    free(run->staging);
}
