/* Copies between every ordered pair of replicas. */
#include "replica/exchange.h"
#include "replica/findings.h"
#include "replica/seeded.h"

/* Drivers take different paths for different sizes, and for odd ones. */
static const size_t SIZES[] = {4, 4099, 1 << 20, SD_LARGEST_COPY};

typedef struct copy_buffers {
    uint8_t outgoing[SD_LARGEST_COPY];
    uint8_t incoming[SD_LARGEST_COPY];
} copy_buffers;

static void prepare(sd_run *run, sd_replica *replica, copy_buffers *host)
{
    sd_error *err = sd_run_error(run);
    if (!sd_keep(run, sd_device_allocate(&replica->model.queue.device, sizeof(copy_buffers),
                                         &replica->scratch, err)))
        return;
    copy_buffers *device = replica->scratch;
    replica->outgoing = device->outgoing;
    replica->incoming = device->incoming;
    sd_seeded_pattern(host->outgoing, SD_LARGEST_COPY, run->options.seed, run->round,
                      replica->index);
    sd_deliver(run, replica, device->outgoing, host->outgoing, host->incoming, SD_LARGEST_COPY);
}

/* unsound marks the replicas whose own pattern did not reach them: their links cannot be judged. */
static void try_distance(sd_run *run, size_t distance, const bool *unsound, copy_buffers *host)
{
    for (size_t to = 0; to < run->count; to++) {
        size_t from = sd_shift_sender(run, to, distance);
        uint8_t *link = &run->report->links[from * run->count + to];
        if (*link == SD_LINK_UNTESTED && !unsound[from])
            *link = (uint8_t)run->exchange->connect(run, from, to);
    }
    for (size_t i = 0; i < SD_COUNT_OF(SIZES); i++) {
        size_t size = SIZES[i];
        sd_transfer(run, (sd_route){SD_ROUTE_SHIFT, size, distance});
        SD_FOR_LOCAL (replica, run) {
            size_t sender = sd_shift_sender(run, replica->index, distance);
            sd_seeded_pattern(host->outgoing, size, run->options.seed, run->round, sender);
            sd_fetch(run, replica, host->incoming, replica->incoming, size);
            if (!unsound[sender] && !sd_same_bits(host->incoming, host->outgoing, size))
                sd_find_bad_copy(run, replica, sender, host->incoming, size);
        }
    }
    sd_run_advance(run, SD_LARGEST_COPY);
}

bool sd_try_copies(sd_run *run)
{
    sd_begin(run, SD_PHASE_COPIES);
    run->report->summary.smallest_copy = SIZES[0];
    run->report->summary.largest_copy = SD_LARGEST_COPY;
    copy_buffers *host = sd_run_allocate(run, 1, sizeof *host);
    bool *unsound = sd_run_allocate(run, run->count, sizeof *unsound);
    SD_FOR_LOCAL (replica, run) {
        if (host)
            prepare(run, replica, host);
    }
    bool ok = sd_agree(run) && host && unsound;
    for (size_t i = 0; ok && i < run->count; i++)
        unsound[i] = run->notes[i].spoiled;
    for (size_t distance = 1; ok && distance < run->count; distance++) {
        try_distance(run, distance, unsound, host);
        ok = sd_agree(run);
        for (size_t to = 0; !ok && to < run->count; to++)
            run->report->links[sd_shift_sender(run, to, distance) * run->count + to] =
                SD_LINK_UNTESTED;
    }
    sd_release_scratch(run);
    free(unsound);
    free(host);
    return ok;
}
