#include "diagnose/diagnosis.h"

#include "diagnose/damaged_values.h"
#include "formats/format.h"
#include "formats/shared/hub_cache.h"
#include "io/lost.h"
#include "query/check.h"
#include "query/zero_tail.h"
#include "tensor/hash_only.h"

/* Records that the pickle does not use are checked along with the storages, after them. */
static bool list_readable(sd_diagnosis *d, const sd_storages *all, sd_storages *readable)
{
    bool ok = true;
    for (size_t i = 0; i < all->count && ok; i++) {
        const sd_bytes *bytes = all->items[i]->bytes;
        sd_defect *defect = &d->defects[all->items[i]->index];
        if (sd_bytes_loss(bytes)) {
            *defect = (sd_defect){SD_DAMAGE_LOST, sd_bytes_loss(bytes)};
            continue;
        }
        if (bytes->doubt)
            *defect = (sd_defect){SD_DAMAGE_DOUBTFUL, bytes->doubt};
        ok = SD_PUSH(readable, all->items[i]);
    }
    for (size_t i = 0; i < d->checkpoint->attachments.count && ok; i++) {
        sd_storage record = {.bytes = d->checkpoint->attachments.items[i].bytes};
        sd_storage *kept = sd_arena_copy(&d->salvage.arena, &record, sizeof record);
        ok = kept && SD_PUSH(readable, kept);
    }
    return ok;
}

static void drop_damaged_attachments(sd_diagnosis *d, const bool *damaged)
{
    sd_checkpoint *checkpoint = d->checkpoint;
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->attachments.count; i++) {
        sd_attachment attachment = checkpoint->attachments.items[i];
        if (!damaged[i]) {
            checkpoint->attachments.items[kept++] = attachment;
            continue;
        }
        sd_salvage_add(&d->salvage, SD_DAMAGE_LOST, NULL,
                       sd_salvage_text(&d->salvage,
                                       "the record '%s', which the pickle does not use, is damaged",
                                       attachment.name.data));
        sd_bytes_release(attachment.bytes);
    }
    checkpoint->attachments.count = kept;
}

static sd_status check_storages(sd_diagnosis *d, const sd_storages *all, sd_error *err)
{
    sd_storages readable = {0};
    bool *damaged = list_readable(d, all, &readable) ? calloc(readable.count + 1, 1) : NULL;
    sd_status status =
        damaged ? sd_check_storages(&readable, damaged, &d->work, err) : sd_fail_memory(err);
    if (status == SD_OK) {
        size_t count = readable.count - d->checkpoint->attachments.count;
        for (size_t i = 0; i < count && i < readable.count; i++) {
            const sd_storage *storage = readable.items[i];
            if (damaged[i])
                d->defects[storage->index] = (sd_defect){
                    SD_DAMAGE_LOST,
                    storage->bytes->has_crc ? SD_LOSS_CHECKSUM : "a part of its data is damaged"};
        }
        drop_damaged_attachments(d, damaged + count);
    }
    free(damaged);
    free(readable.items);
    return status;
}

static void doubt_zeros(sd_diagnosis *d, const sd_zero_tail *tail)
{
    const sd_checkpoint *checkpoint = d->checkpoint;
    sd_salvage_note(
        checkpoint, tail->source, tail->suspicious ? SD_DAMAGE_STRUCTURE : SD_DAMAGE_REMARK,
        "it ends in %" PRIu64 " zero bytes%s", tail->source->size - tail->start,
        tail->suspicious ? SD_SUSPICIOUS_ZEROS : "; no checksum tells whether they were saved so");
    for (size_t i = 0; tail->suspicious && i < checkpoint->storages.count; i++) {
        const sd_storage *storage = checkpoint->storages.items[i];
        if (!storage->derived && sd_zero_tail_covers(tail, storage->bytes) &&
            d->defects[i].kind != SD_DAMAGE_LOST)
            d->defects[i] =
                (sd_defect){SD_DAMAGE_DOUBTFUL, "it reaches into the zeros at the end of the file"};
    }
}

static sd_status judge_zero_tails(sd_diagnosis *d, sd_error *err)
{
    sd_zero_tails tails;
    sd_status status = sd_find_zero_tails(&tails, d->checkpoint, d->selected.node, err);
    for (size_t i = 0; i < tails.count && status == SD_OK; i++)
        doubt_zeros(d, &tails.items[i]);
    free(tails.items);
    return status;
}

/* Weights without CRCs have a checksum after all if their file is named by its SHA-256. */
static sd_status check_blob(sd_diagnosis *d, const sd_storages *storages, sd_source *file,
                            sd_error *err)
{
    sd_work_options options = d->work;
    options.progress = NULL; /* it has reached its total with the storages */
    sd_work work = sd_work_start(&options);
    sd_blob_verdict verdict;
    sd_status status = sd_check_blob(&verdict, file, &work, err);
    if (status != SD_OK || verdict == SD_NO_BLOB)
        return status;
    if (verdict == SD_BLOB_DIFFERS)
        sd_salvage_note(d->checkpoint, file, SD_DAMAGE_STRUCTURE,
                        "it does not match the SHA-256 that names it in the Hugging Face cache");
    for (size_t i = 0; i < storages->count; i++) {
        const sd_bytes *bytes = storages->items[i]->bytes;
        sd_defect *defect = &d->defects[storages->items[i]->index];
        if (bytes->source != file || bytes->has_crc || bytes->checks_itself || bytes->size == 0 ||
            sd_bytes_loss(bytes))
            continue;
        d->summary.storages.unchecked_storages--;
        if (verdict == SD_BLOB_DIFFERS && !defect->kind)
            *defect = (sd_defect){SD_DAMAGE_DOUBTFUL, "something in its file has changed"};
    }
    return SD_OK;
}

static sd_status check_blobs(sd_diagnosis *d, const sd_storages *storages, sd_error *err)
{
    const sd_checkpoint *checkpoint = d->checkpoint;
    sd_status status =
        checkpoint->shards.count ? SD_OK : check_blob(d, storages, checkpoint->source, err);
    for (size_t i = 0; i < checkpoint->shards.count && status == SD_OK; i++)
        status = check_blob(d, storages, checkpoint->shards.items[i].source, err);
    return status;
}

static sd_status check_data(sd_diagnosis *d, bool finite, sd_error *err)
{
    sd_nodes nodes = {0};
    sd_storages storages = {0};
    d->defects = calloc(d->checkpoint->storages.count + 1, sizeof *d->defects);
    bool ok = d->defects && sd_reach(&nodes, d->checkpoint, d->selected.node, NULL) &&
              sd_storages_of(&storages, d->checkpoint, &nodes);
    sd_status status = ok ? check_storages(d, &storages, err) : sd_fail_memory(err);
    if (status == SD_OK)
        status = sd_check_other_records(d, &storages, finite, err);
    if (status == SD_OK)
        status = judge_zero_tails(d, err);
    d->summary.storages = sd_count_storages(&storages);
    for (size_t i = 0; i < storages.count; i++) {
        const sd_bytes *bytes = storages.items[i]->bytes;
        d->summary.storages.unchecked_storages -=
            !bytes->has_crc && !bytes->checks_itself && (bytes->size == 0 || sd_bytes_loss(bytes));
    }
    if (status == SD_OK && d->summary.storages.unchecked_storages > 0)
        status = check_blobs(d, &storages, err);
    free(nodes.items);
    free(storages.items);
    return status;
}

static sd_status add_unusable(void *context, const sd_node *node, const sd_path *path,
                              const sd_node *counterpart, sd_error *err)
{
    (void)counterpart;
    (void)err;
    const sd_damaged_values *damaged = context;
    sd_defect cause = sd_damage_of(damaged, node).cause;
    sd_salvage_add(&damaged->diagnosis->salvage, cause.kind, path, cause.reason);
    return SD_OK;
}

static sd_status name_unusable_values(sd_diagnosis *d, sd_error *err)
{
    sd_damaged_values damaged;
    sd_status status = sd_damaged_values_find(&damaged, d, 0)
                           ? sd_damaged_values_walk(&damaged, NULL, add_unusable, &damaged, err)
                           : sd_fail_memory(err);
    d->summary.salvageable = status == SD_OK && !sd_damage_of(&damaged, d->selected.node).unusable;
    sd_damaged_values_free(&damaged);
    return status;
}

static bool has_found(const sd_diagnosis *d, sd_damage_kind kind)
{
    for (size_t i = 0; i < d->salvage.found.count; i++) {
        if (d->salvage.found.items[i].kind == kind)
            return true;
    }
    return false;
}

static sd_status examine(sd_diagnosis *d, const sd_diagnosis_options *options, sd_error *err)
{
    if (d->checkpoint->format == SD_FORMAT_LISTING)
        return sd_fail_listing(err, d->checkpoint->name);
    if (d->checkpoint->caveat)
        sd_salvage_add(&d->salvage, SD_DAMAGE_REMARK, NULL, d->checkpoint->caveat);
    d->summary.loading_judged = !has_found(d, SD_DAMAGE_STRUCTURE);
    d->selection =
        sd_arena_text(&d->salvage.arena, sd_text_of(options->selection ? options->selection : ""));
    if (!d->selection)
        return sd_fail_memory(err);
    sd_status status = sd_select(&d->selected, d->checkpoint, d->selection, &d->salvage.arena, err);
    if (status == SD_OK && d->summary.loading_judged && !sd_list_requirements(d))
        status = sd_fail_memory(err);
    if (status == SD_OK)
        status = check_data(d, options->finite, err);
    d->file_findings = d->salvage.found.count;
    if (status == SD_OK)
        status = name_unusable_values(d, err);
    if (status == SD_OK && options->finite)
        status = sd_find_nonfinite(d, err);
    return status == SD_OK ? sd_checkpoint_check_unchanged(d->checkpoint, err) : status;
}

/* Damage that stops the reader is the one finding. */
static sd_status give_up(sd_diagnosis *d, const char *path, sd_error *err)
{
    if (sd_error_cause(&d->failure) != SD_CAUSE_DAMAGED) {
        if (err)
            *err = d->failure;
        return d->failure.status;
    }
    const char *kept =
        sd_arena_text(&d->salvage.arena, sd_text_of(sd_error_reason(&d->failure, path)));
    sd_salvage_add(&d->salvage, SD_DAMAGE_LOST, NULL, kept);
    return kept ? SD_OK : sd_fail_memory(err);
}

sd_status sd_diagnosis_new(sd_diagnosis **out, const char *path,
                           const sd_diagnosis_options *options, sd_error *err)
{
    *out = NULL;
    if (!path)
        return sd_fail(err, SD_ERR_ARGUMENT, "the path is NULL");
    sd_diagnosis_options own;
    sd_open_options limits;
    if (sd_options_take(&own, sizeof own, options, err) != SD_OK ||
        sd_options_take(&limits, sizeof limits, own.open, err) != SD_OK)
        return SD_ERR_ARGUMENT;
    sd_diagnosis *d = calloc(1, sizeof *d);
    if (!d)
        return sd_fail_memory(err);
    d->open = limits;
    sd_options_copy(&d->work, sizeof d->work, own.work);
    sd_status status = sd_open_to_salvage(&d->checkpoint, &d->summary.format, path, &d->open,
                                          &d->salvage, &d->failure);
    status = status == SD_OK ? examine(d, &own, err) : give_up(d, path, err);
    if (status == SD_OK && d->salvage.out_of_memory)
        status = sd_fail_memory(err);
    if (status != SD_OK) {
        sd_diagnosis_free(d);
        return status;
    }
    d->summary.line_ends_converted = d->salvage.line_ends_converted;
    d->summary.sound = true;
    for (size_t i = 0; i < d->salvage.found.count; i++)
        d->summary.sound &= d->salvage.found.items[i].kind == SD_DAMAGE_REMARK;
    *out = d;
    return SD_OK;
}

void sd_diagnosis_free(sd_diagnosis *diagnosis)
{
    if (!diagnosis)
        return;
    sd_checkpoint_free(diagnosis->checkpoint);
    sd_salvage_free(&diagnosis->salvage);
    free(diagnosis->defects);
    free(diagnosis->requirements.items);
    free(diagnosis->not_checked.items);
    free(diagnosis);
}

const sd_diagnosis_summary *sd_diagnosis_summarize(const sd_diagnosis *diagnosis)
{
    return diagnosis ? &diagnosis->summary : NULL;
}

size_t sd_diagnosis_count(const sd_diagnosis *diagnosis)
{
    return diagnosis ? diagnosis->salvage.found.count : 0;
}

const sd_damage *sd_diagnosis_at(const sd_diagnosis *diagnosis, size_t index)
{
    return diagnosis && index < diagnosis->salvage.found.count
               ? &diagnosis->salvage.found.items[index]
               : NULL;
}

const sd_requirement *sd_diagnosis_requirement(const sd_diagnosis *diagnosis, size_t index)
{
    return diagnosis && index < diagnosis->requirements.count
               ? &diagnosis->requirements.items[index]
               : NULL;
}

const sd_omission *sd_diagnosis_not_checked(const sd_diagnosis *diagnosis, size_t index)
{
    return diagnosis && index < diagnosis->not_checked.count ? &diagnosis->not_checked.items[index]
                                                             : NULL;
}
