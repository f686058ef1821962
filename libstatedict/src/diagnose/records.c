/* The records of a zip that are no storage, and the unread parts that their check covers. */
#include "query/records.h"
#include "checkpoint/budget.h"
#include "diagnose/diagnosis.h"
#include "formats/torch_zip/descriptions.h"
#include "tensor/lazy/computed.h"

/* With a selection the other storages are nobody's concern. Without one, a storage that no value
 * leads to is checked as a record. */
static bool pass_over_storages(sd_record_check *check, const sd_diagnosis *d,
                               const sd_storages *checked)
{
    const sd_checkpoint *checkpoint = d->checkpoint;
    sd_storage *const *storages = d->selection[0] ? checkpoint->storages.items : checked->items;
    size_t count = d->selection[0] ? checkpoint->storages.count : checked->count;
    bool ok = true;
    for (size_t i = 0; i < count && ok; i++) {
        /* The pieces of a damaged tensor are read again, to name the record and its file. */
        const sd_computed *merged =
            d->defects[storages[i]->index].kind ? NULL : sd_computed_of(storages[i]->bytes);
        ok = sd_record_check_pass_over(check, storages[i]->bytes);
        for (size_t p = 0; merged && p < merged->input_count && ok; p++)
            ok = sd_record_check_pass_over(check, merged->inputs[p]->storage->bytes);
    }
    for (size_t i = 0; i < checkpoint->attachments.count && ok; i++)
        ok = sd_record_check_pass_over(check, checkpoint->attachments.items[i].bytes);
    return ok;
}

/* The zip from which the checkpoint was unwrapped; *out stays NULL if there is none to open. */
static sd_status open_wrapper(sd_source **out, const sd_checkpoint *checkpoint, sd_error *err)
{
    if (!checkpoint->wrapping || strcmp(checkpoint->wrapping, "zip") != 0)
        return SD_OK;
    if (checkpoint->source->whole) {
        *out = sd_source_retain(checkpoint->source->whole);
        return SD_OK;
    }
    return sd_os_stat(checkpoint->name).kind == SD_FILE_REGULAR
               ? sd_source_open(out, checkpoint->name, false, err)
               : SD_OK;
}

/* The member that was read is spared where it can be told from the others. */
static bool pass_over_member(sd_record_check *check, sd_zip *zip, const sd_source *member)
{
    sd_bytes place = {.source = zip->source, .offset = member->start, .size = member->size};
    if (member->whole == zip->source)
        return sd_record_check_pass_over(check, &place);
    size_t count = 0;
    size_t index = 0;
    for (size_t i = 0; i < zip->count; i++) {
        count += zip->records[i].size == member->size;
        index = zip->records[i].size == member->size ? i : index;
    }
    sd_bytes *bytes = NULL;
    bool ok = count != 1 || sd_zip_bytes(&bytes, zip, index, NULL) != SD_OK ||
              sd_record_check_pass_over(check, bytes);
    sd_bytes_release(bytes);
    return ok;
}

static bool was_read_as_zip(const sd_checkpoint *checkpoint, const sd_source *wrapper)
{
    return checkpoint->source->size == wrapper->size &&
           (checkpoint->format == SD_FORMAT_ZIP || checkpoint->format == SD_FORMAT_TORCHSCRIPT);
}

/* An archive that unpacks to more than the limit allows stays unchecked, and is named as that. */
static sd_status check_wrapper(sd_record_check *check, const sd_checkpoint *checkpoint,
                               sd_source *wrapper, sd_error *err)
{
    sd_zip zip;
    sd_status status = SD_OK;
    if (sd_zip_open(&zip, wrapper, NULL) == SD_OK &&
        sd_check_inflation(checkpoint, wrapper, sd_zip_unpacked_size(&zip), NULL) == SD_OK)
        status = pass_over_member(check, &zip, checkpoint->source)
                     ? sd_record_check_run(check, wrapper, err)
                     : sd_fail_memory(err);
    sd_zip_close(&zip);
    return status;
}

/* A save makes PyTorch's own small records anew, so they are no loss. */
static void note_damaged(sd_diagnosis *d, const sd_record_check *check)
{
    for (size_t i = 0; i < check->records.count; i++) {
        const sd_checked_record *record = &check->records.items[i];
        if (record->damaged)
            sd_salvage_note(d->checkpoint, record->file,
                            sd_is_setting_name(record->name) ? SD_DAMAGE_STRUCTURE : SD_DAMAGE_LOST,
                            "the record '%s' is damaged", record->name.data);
    }
}

/* A reader may name a record with or without the archive's folder, or name a folder of them. The
 * value for each such name is whether all that it stands for has a CRC. */
static bool add_names(sd_map *names, sd_arena *arena, sd_text raw, bool has_crc)
{
    const char *name = sd_arena_escaped(arena, raw);
    const char *slash = name ? strchr(name, '/') : NULL;
    const char *starts[] = {name, slash ? slash + 1 : name};
    for (size_t i = 0; name && i < SD_COUNT_OF(starts); i++) {
        size_t first = strcspn(starts[i], "/");
        size_t sizes[] = {strlen(starts[i]), first, first + (starts[i][first] == '/')};
        for (size_t j = 0; j < SD_COUNT_OF(sizes); j++) {
            size_t *covered = sd_map_put(names, (sd_text){starts[i], sizes[j]}, true);
            if (!covered)
                return false;
            *covered &= has_crc;
        }
    }
    return name != NULL;
}

/* A CRC says nothing of NaN, so weights stay uncovered if that is asked for. */
static bool list_not_checked(sd_diagnosis *d, sd_record_check *check, bool finite)
{
    const sd_checkpoint *checkpoint = d->checkpoint;
    sd_map names = {0};
    bool ok = true;
    for (size_t i = 0; checkpoint->unread.count > 0 && i < check->records.count && ok; i++)
        ok = add_names(&names, &check->arena, check->records.items[i].name,
                       check->records.items[i].has_crc);
    for (size_t i = 0; checkpoint->unread.count > 0 && i < checkpoint->attachments.count && ok; i++)
        ok = add_names(&names, &check->arena, checkpoint->attachments.items[i].name,
                       checkpoint->attachments.items[i].bytes->has_crc);
    for (size_t i = 0; i < checkpoint->unread.count && ok; i++) {
        sd_omission part = checkpoint->unread.items[i].omission;
        if (checkpoint->unread.items[i].kind != SD_UNREAD_BESIDE && !(finite && part.has_weights) &&
            sd_map_get(&names, sd_text_of(part.file)) == true)
            continue;
        /* A repair hands the checkpoint over, and its texts with it. */
        part.file = sd_arena_text(&d->salvage.arena, sd_text_of(part.file));
        part.reason = sd_arena_text(&d->salvage.arena, sd_text_of(part.reason));
        ok = part.file && part.reason && SD_PUSH(&d->not_checked, part);
    }
    sd_map_free(&names);
    return ok;
}

sd_status sd_check_other_records(sd_diagnosis *d, const sd_storages *checked, bool finite,
                                 sd_error *err)
{
    sd_record_check check = {.work = &d->work};
    sd_source *wrapper = NULL;
    sd_status status = open_wrapper(&wrapper, d->checkpoint, err);
    if (status == SD_OK && d->salvage.listed_zips.count > 0 &&
        !pass_over_storages(&check, d, checked))
        status = sd_fail_memory(err);
    for (size_t i = 0; i < d->salvage.listed_zips.count && status == SD_OK; i++)
        status = sd_record_check_run(&check, d->salvage.listed_zips.items[i], err);
    /* A chosen member is not to blame for damage to the others. */
    if (status == SD_OK && wrapper && !d->open.member && !was_read_as_zip(d->checkpoint, wrapper))
        status = check_wrapper(&check, d->checkpoint, wrapper, err);
    if (status == SD_OK) {
        note_damaged(d, &check);
        status = list_not_checked(d, &check, finite) ? SD_OK : sd_fail_memory(err);
    }
    sd_record_check_free(&check);
    sd_source_release(wrapper);
    return status;
}
