#include "io/output_set.h"

bool sd_output_set_needs_interim(const sd_output_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->members[i].output.replaces)
            return true;
    }
    return false;
}

static const char *first_path(const sd_set_member *member, bool interim)
{
    return interim ? member->interim : member->output.path;
}

static sd_status commit_member(sd_set_member *member, bool interim, sd_error *err)
{
    sd_output *output = &member->output;
    const char *path = output->path;
    output->path = first_path(member, interim);
    output->replaces = false;
    sd_status status = sd_output_commit(output, err);
    output->path = path;
    return status;
}

/* Members mostly lie in one folder, where all but the first of these calls find nothing to do. */
static void flush_folders(const sd_output_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        sd_output_flush_folder(&set->members[i].output);
}

/* Steps 1 and 2. */
static sd_status switch_to_new(sd_output_set *set, bool interim, sd_error *err)
{
    bool replaces = interim || set->index.replaces;
    sd_status status = SD_OK;
    for (size_t i = 0; i < set->count && replaces && status == SD_OK; i++)
        status = sd_output_flush(&set->members[i].output, err);
    if (interim && status == SD_OK)
        status = sd_output_flush(&set->index, err);
    size_t named = 0;
    while (named < set->count && status == SD_OK) {
        status = commit_member(&set->members[named], interim, err);
        named += status == SD_OK;
    }
    if (replaces && status == SD_OK)
        flush_folders(set);
    if (status == SD_OK)
        status = set->check(set->context, err);
    set->interim_index.expected = set->index.expected;
    if (status == SD_OK)
        status = sd_output_commit(interim ? &set->interim_index : &set->index, err);
    for (size_t i = 0; i < named && status != SD_OK; i++)
        sd_os_remove(first_path(&set->members[i], interim));
    return status;
}

static sd_status fail_overtaken(const sd_output_set *set, const char *path, sd_error *err)
{
    sd_error_fill_cause(
        err, SD_CAUSE_CHANGED,
        "%s: changed while its set was being replaced, so it is left as the other program wrote it",
        path);
    sd_advise(err,
              "Wait until that program has finished, then check the set. The edited shards remain "
              "under names like %s.",
              set->members[0].interim);
    return SD_ERR_IO;
}

/* Steps 3 and 4. The new set is whole without them, so only another writer is a failure. */
static sd_status take_real_names(sd_output_set *set, sd_error *err)
{
    set->stayed_interim = true;
    sd_file_info now = sd_os_stat(set->index.path);
    if (!sd_same_version(now, set->interim_index.written))
        return fail_overtaken(set, set->index.path, err);
    for (size_t i = 0; i < set->count; i++) {
        const sd_set_member *member = &set->members[i];
        int code = sd_output_link(&member->output, member->interim);
        if (code)
            return code == SD_NOT_AS_EXPECTED ? fail_overtaken(set, member->output.path, err)
                                              : SD_OK;
    }
    flush_folders(set);
    set->index.replaces = true;
    set->index.expected = now;
    sd_error own;
    if (sd_output_commit(&set->index, &own) != SD_OK)
        return sd_error_cause(&own) == SD_CAUSE_CHANGED ? fail_overtaken(set, set->index.path, err)
                                                        : SD_OK;
    for (size_t i = 0; i < set->count; i++)
        sd_os_remove(set->members[i].interim);
    set->stayed_interim = false;
    return SD_OK;
}

sd_status sd_output_set_commit(sd_output_set *set, sd_error *err)
{
    bool interim = sd_output_set_needs_interim(set);
    sd_status status = switch_to_new(set, interim, err);
    return status == SD_OK && interim ? take_real_names(set, err) : status;
}
