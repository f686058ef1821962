#include "replica/exchange.h"

/* Overwrites what a replica gets from others on this route. */
static void fill_arrivals(const sd_run *run, const sd_replica *replica, sd_route route,
                          uint8_t byte)
{
    const sd_queue *queue = &replica->model.queue;
    uint8_t *incoming = replica->incoming;
    if (route.kind == SD_ROUTE_COLLECT && replica->index == 0)
        queue->ops->fill(queue->stream, incoming, byte, run->count * route.size);
    if (route.kind == SD_ROUTE_SHIFT || (route.kind == SD_ROUTE_BROADCAST && replica->index > 0))
        queue->ops->fill(queue->stream, incoming, byte, route.size);
}

void sd_transfer(sd_run *run, sd_route route)
{
    SD_FOR_LOCAL (replica, run)
        fill_arrivals(run, replica, route, SD_SENTINEL);
    sd_wait_for_all(run);
    run->exchange->transfer(run, route);
    sd_wait_for_all(run);
    SD_FOR_LOCAL (replica, run) {
        if (sd_is_injected(replica, SD_FAULT_COPY))
            fill_arrivals(run, replica, route, 0);
    }
}

bool sd_agree(sd_run *run)
{
    SD_FOR_LOCAL (replica, run)
        replica->note->status = run->status;
    run->exchange->share(run, run->notes, sizeof *run->notes);
    run->order++;
    size_t first = 0;
    while (first < run->count && run->notes[first].status == SD_OK)
        first++;
    if (first == run->count && run->status == SD_OK)
        run->sound_order = run->order;
    if (run->options.heartbeat)
        run->options.heartbeat(run->options.heartbeat_context, run->phase);
    if (first == run->count || !run->options.ranks)
        return run->status == SD_OK;
    if (first == run->ranks.rank)
        sd_error_prepend(&run->error, "rank %zu on %s", first, run->identities[first].host);
    run->status = run->notes[first].status;
    run->exchange->announce(run, first, &run->error, sizeof run->error);
    return false;
}

/* In one process */

/* Each copy is waited for before its queue takes another, so that a hang names the pair. */
static void copy(sd_run *run, sd_replica *receiver, size_t offset, sd_replica *sender, size_t size)
{
    bool is_upload = !sd_device_is_gpu(&sender->model.queue.device);
    sd_replica *carrier = is_upload ? receiver : sender;
    sd_wait_for(run, carrier);
    carrier->sender = sender->index;
    carrier->receiver = receiver->index;
    sd_queue_copy(&receiver->model.queue, (uint8_t *)receiver->incoming + offset,
                  &sender->model.queue, sender->outgoing, size);
}

static void transfer_in_process(sd_run *run, sd_route route)
{
    sd_replica *all = run->local;
    for (size_t i = 0; i < run->count; i++) {
        if (route.kind == SD_ROUTE_COLLECT)
            copy(run, &all[0], i * route.size, &all[i], route.size);
        else if (route.kind == SD_ROUTE_SHIFT)
            copy(run, &all[i], 0, &all[sd_shift_sender(run, i, route.distance)], route.size);
        else if (i > 0)
            copy(run, &all[i], 0, &all[0], route.size);
    }
}

static void share_in_process(sd_run *run, void *records, size_t size)
{
    (void)run, (void)records, (void)size;
}

static void announce_in_process(sd_run *run, size_t replica, void *data, size_t size)
{
    (void)run, (void)replica, (void)data, (void)size;
}

static sd_link connect_in_process(sd_run *run, size_t from, size_t to)
{
    const sd_device *sender = &run->local[from].model.queue.device;
    const sd_device *receiver = &run->local[to].model.queue.device;
    bool direct = false;
    if (sender->backend == receiver->backend) {
        sd_outcome outcome = sender->backend->connect(sender->index, receiver->index, &direct);
        sd_keep(run, sd_outcome_status(outcome, sender->name, sd_run_error(run)));
    }
    return direct ? SD_LINK_DIRECT : SD_LINK_STAGED;
}

const sd_exchange sd_exchange_in_process = {transfer_in_process, share_in_process,
                                            announce_in_process, connect_in_process};

/* Across ranks. The staging memory holds what is sent, and after it what is received. */

size_t sd_staging_size(size_t replicas)
{
    return SD_LARGEST_COPY + sd_max(SD_LARGEST_COPY, replicas * sizeof(sd_parameters));
}

/* Once the collectives have failed, nothing more can be said to the other ranks. */
static void note_result(sd_run *run, bool succeeded)
{
    if (succeeded)
        return;
    run->cut_off = true;
    run->status = sd_fail(&run->error, SD_ERR_IO, "rank %zu lost contact with the other ranks",
                          run->ranks.rank);
}

#define COLLECTIVE(run, name, ...) \
    note_result(run, !(run)->cut_off && (run)->ranks.name((run)->ranks.context, __VA_ARGS__))

static void transfer_across_ranks(sd_run *run, sd_route route)
{
    sd_replica *own = run->local;
    bool is_root = own->index == 0;
    uint8_t *sent = run->staging;
    uint8_t *received = run->staging + SD_LARGEST_COPY;
    size_t arriving = route.size;
    if (route.kind != SD_ROUTE_SHIFT && is_root == (route.kind == SD_ROUTE_BROADCAST))
        arriving = 0;
    else if (route.kind == SD_ROUTE_COLLECT)
        arriving *= run->count;
    memset(received, SD_SENTINEL, arriving);
    if (is_root || route.kind != SD_ROUTE_BROADCAST)
        sd_fetch(run, own, sent, own->outgoing, route.size);

    if (route.kind == SD_ROUTE_BROADCAST)
        COLLECTIVE(run, broadcast, is_root ? sent : received, route.size, 0);
    else if (route.kind == SD_ROUTE_COLLECT)
        COLLECTIVE(run, gather, sent, received, route.size);
    else
        COLLECTIVE(run, send_receive, sent, (own->index + route.distance) % run->count, received,
                   sd_shift_sender(run, own->index, route.distance), route.size);
    sd_queue_write(&own->model.queue, own->incoming, received, arriving);
}

static void share_across_ranks(sd_run *run, void *records, size_t size)
{
    memcpy(run->staging, (uint8_t *)records + run->ranks.rank * size, size);
    COLLECTIVE(run, all_gather, run->staging, records, size);
}

static void announce_across_ranks(sd_run *run, size_t replica, void *data, size_t size)
{
    COLLECTIVE(run, broadcast, data, size, replica);
}

static sd_link connect_across_ranks(sd_run *run, size_t from, size_t to)
{
    (void)run, (void)from, (void)to;
    return SD_LINK_STAGED;
}

const sd_exchange sd_exchange_across_ranks = {transfer_across_ranks, share_across_ranks,
                                              announce_across_ranks, connect_across_ranks};
