/* Which part to open when the user names none, and what to say of the others. */
#include "formats/open/parts.h"
#include "formats/ranks/names.h"
#include "formats/shards/shards.h"

#include <stdio.h>

/* A file that only its index or its distributed checkpoint gives a meaning. */
static bool is_fragment_name(const char *name)
{
    return sd_text_ends(sd_text_of(name), ".distcp") ||
           (sd_is_shard_name(sd_base_name(name)) && !strstr(name, "-00001-of-00001"));
}

/* One that is in no set: it lies in an archive, is all that is left of one, or is Megatron's. */
static bool is_rank_name(const char *name)
{
    return sd_parse_rank_name(&(sd_rank_name){0}, sd_base_name(name)) ||
           sd_parse_megatron_path(&(uint64_t){0}, name);
}

bool sd_is_part_name(const char *name)
{
    uint64_t number;
    if (sd_parse_megatron_path(&number, name))
        return number > 0;
    return is_fragment_name(name) || is_rank_name(name);
}

void sd_choose_only_checkpoint(sd_parts *parts)
{
    const char *only = NULL;
    size_t count = 0;
    for (size_t i = 0; i < parts->list.count; i++) {
        const sd_part *part = &parts->list.items[i];
        if (part->kind == SD_PART_CHECKPOINT ||
            (part->kind == SD_PART_SUSPECT && parts->checkpoints == 1)) {
            only = part->name;
            count++;
        }
    }
    /* An archive may well have been made to send one rank's file. */
    if (count == 1 &&
        (parts->container == SD_IN_ARCHIVE || strstr(only, SD_RANK_MARK) || !sd_is_part_name(only)))
        parts->usual = only;
}

static size_t depth_of(const char *name)
{
    size_t depth = 0;
    for (; *name; name++)
        depth += *name == '/';
    return depth;
}

static bool is_offered(const sd_parts *parts, const sd_part *part)
{
    return part->kind != SD_PART_OTHER &&
           (!parts->latest || sd_text_starts(sd_text_of(part->name), sd_text_of(parts->latest)));
}

/* The checkpoints, or those of them that lie no deeper than any other and have such a name. */
static void collect(sd_choices *choices, const sd_parts *parts, sd_text prefix,
                    bool (*is_wanted)(const char *name))
{
    size_t top = SIZE_MAX;
    for (size_t i = 0; i < parts->list.count; i++) {
        if (is_offered(parts, &parts->list.items[i]))
            top = sd_min(top, depth_of(parts->list.items[i].name));
    }
    for (size_t i = 0; i < parts->list.count; i++) {
        const sd_part *part = &parts->list.items[i];
        if (!is_offered(parts, part) ||
            (is_wanted && (depth_of(part->name) > top || !is_wanted(part->name))))
            continue;
        char name[sizeof choices->names + 1];
        snprintf(name, sizeof name, "%.*s%s", (int)prefix.size, prefix.data, part->name);
        sd_choices_add(choices, name, strlen(name));
    }
}

static sd_status fail_part_of_model(sd_error *err, const char *input, sd_choices *files,
                                    const char *kind, const char *advice)
{
    sd_error_fill_cause(err, SD_CAUSE_PART_OF_MODEL,
                        "%s: its files look like parts of one model, %s: %s", input, kind,
                        sd_choices_text(files, ""));
    sd_advise(err, "%s", advice);
    return SD_ERR_CONFLICT;
}

sd_status sd_fail_no_usual(sd_error *err, const sd_parts *parts, const char *input, sd_text prefix)
{
    bool in_folder = parts->container == SD_IN_FOLDER;
    sd_choices ranks = {0};
    sd_choices fragments = {0};
    sd_choices all = {0};
    collect(&ranks, parts, prefix, is_rank_name);
    collect(&fragments, parts, prefix, is_fragment_name);
    collect(&all, parts, prefix, NULL);
    if (ranks.count > 0 && sd_parse_megatron_path(&(uint64_t){0}, ranks.names))
        return fail_part_of_model(
            err, input, &ranks, "Megatron's slices, which do not say how they were cut",
            "No one of them is the model. Merge them with Megatron's own converter.");
    if (ranks.count > 0)
        return fail_part_of_model(
            err, input, &ranks, "one from each rank",
            in_folder ? "No one of them is the model. Gather the files of all ranks in the folder."
                      : "No one of them is the model. Unpack the archive, and name their folder.");
    if (fragments.count > 0)
        return fail_part_of_model(err, input, &fragments,
                                  in_folder ? "but their index is missing" : "in shards",
                                  in_folder ? "Put the index that was saved with them beside them."
                                            : "Unpack the archive, and name their folder.");
    if (all.count == 0 && parts->latest)
        return sd_fail_with(err, SD_CAUSE_NOT_A_CHECKPOINT,
                            "%s: its newest save, %s, has no checkpoint in it", input,
                            parts->latest);
    if (all.count == 0) {
        sd_error_fill(err, SD_ERR_FORMAT, "%s: is a tar archive without a checkpoint in it", input);
        sd_advise(err, "See what it holds with: tar -tf");
        return SD_ERR_FORMAT;
    }
    if (in_folder)
        sd_error_fill_cause(err, SD_CAUSE_SEVERAL_MEMBERS, "%s: holds several checkpoints: %s",
                            input, sd_choices_text(&all, ""));
    else
        sd_error_fill_cause(err, SD_CAUSE_SEVERAL_MEMBERS,
                            "%s: is a %s archive of several checkpoints: %s", input,
                            parts->wrapping, sd_choices_text(&all, ""));
    sd_error_offer(err, &all);
    return SD_ERR_AMBIGUOUS;
}

sd_status sd_fail_no_member(sd_error *err, const sd_parts *parts, const char *input, sd_text prefix,
                            const char *member)
{
    sd_choices all = {0};
    collect(&all, parts, prefix, NULL);
    sd_error_fill_cause(err, SD_CAUSE_NO_SUCH_MEMBER, "%s: has no checkpoint '%.400s'", input,
                        member);
    if (all.count > 0)
        sd_advise(err, "Choose one of these: %s", sd_choices_text(&all, "'"));
    sd_error_offer(err, &all);
    return SD_ERR_NOT_FOUND;
}

static sd_unread_kind unread_kind(const sd_parts *parts, const sd_part *part, bool kept)
{
    if (parts->container == SD_IN_FOLDER)
        return SD_UNREAD_BESIDE;
    if (part->kind == SD_PART_OTHER || part->only_values)
        return SD_UNREAD_OTHER;
    return kept ? SD_UNREAD_FOLLOWING : SD_UNREAD_CHECKPOINT;
}

sd_status sd_add_unread_parts(sd_checkpoint *checkpoint, const sd_parts *parts, const sd_part *read,
                              sd_text prefix, bool kept, bool chosen, sd_error *err)
{
    sd_status status = SD_OK;
    bool is_within = false; /* the part is nested in the one that is read */
    for (size_t i = 0; i < parts->list.count && status == SD_OK; i++) {
        const sd_part *part = &parts->list.items[i];
        is_within = part == read ? !part->is_nested : is_within && part->is_nested;
        if (part == read || (part->kind == SD_PART_OTHER ? kept : chosen) ||
            (kept && part->only_values))
            continue;
        const char *name = sd_arena_join(&checkpoint->graph.arena, prefix, sd_text_of(part->name));
        status = name ? sd_add_unread(checkpoint, unread_kind(parts, part, kept || is_within),
                                      sd_text_of(name), part->what, err)
                      : sd_fail_memory(err);
    }
    return status;
}
