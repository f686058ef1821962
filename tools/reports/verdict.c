#include "reports/verdict.h"

#include "common/messages.h"
#include "common/terminal.h"
#include "common/text.h"
#include "reports/omissions.h"
#include "reports/remedy.h"

#include <stdlib.h>

static const damage_kinds DAMAGE =
    KIND(SD_DAMAGE_STRUCTURE) | KIND(SD_DAMAGE_LOST) | KIND(SD_DAMAGE_DOUBTFUL);

/* In these formats the pickle has none either, and it may hold arrays. */
static bool lacks_checksums(const sd_diagnosis_summary *summary)
{
    return summary->storages.unchecked_storages > 0 || summary->format == SD_FORMAT_LEGACY ||
           summary->format == SD_FORMAT_PICKLE || summary->format == SD_FORMAT_TAR;
}

static const char *headline(const sd_diagnosis *diagnosis)
{
    if (count_damage(diagnosis, DAMAGE) > 0)
        return "damaged";
    if (count_damage(diagnosis, KIND(SD_DAMAGE_NONFINITE)) > 0)
        return "holds NaN or infinity";
    return lacks_checksums(sd_diagnosis_summarize(diagnosis))
               ? "well-formed, but its data cannot be checked"
               : "intact";
}

void warn_of_verdict(const sd_diagnosis *diagnosis, const char *file)
{
    if (!sd_diagnosis_summarize(diagnosis)->sound)
        warning(file, "%s", headline(diagnosis));
}

static const char *checksum_text(const sd_diagnosis *diagnosis)
{
    const sd_check_totals *totals = &sd_diagnosis_summarize(diagnosis)->storages;
    if (totals->unchecked_storages > 0)
        return formatted("the file has no checksums for %s, so a changed value would go unseen",
                         counted(totals->unchecked_storages, "storage"));
    if (lacks_checksums(sd_diagnosis_summarize(diagnosis)) && count_damage(diagnosis, DAMAGE) == 0)
        return "the file has none, so a changed value would go unseen";
    if (totals->bytes == 0 && count_damage(diagnosis, DAMAGE) == 0)
        return "there is no tensor data to check";
    return count_damage(diagnosis, DAMAGE) > 0
               ? NULL
               : formatted("all match (%s, %s)", counted(totals->storages, "storage"),
                           size_text(totals->bytes));
}

/* The names of one kind, joined by commas, under a label. */
static void print_names(const sd_diagnosis *diagnosis, sd_requirement_kind kind, bool unmet_only,
                        const char *label, const char *before, const char *after)
{
    char *text = NULL;
    size_t size;
    size_t count = 0;
    FILE *stream = must(open_memstream(&text, &size));
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++) {
        if (needed->kind == kind && !(unmet_only && needed->met))
            fprintf(stream, "%s%s", count++ ? ", " : before, needed->name);
    }
    fputs(after, stream);
    must(fclose(stream) == 0 ? text : NULL);
    if (count > 0)
        print_fact(label, text);
    free(text);
}

static void print_loading(const sd_diagnosis *diagnosis)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    if (!summary->loading_judged)
        return;
    if (!summary->loads)
        print_fact("torch.load:", "fails with its defaults on a machine without a GPU:");
    else if (count_damage(diagnosis, DAMAGE) > 0)
        print_fact("torch.load:", "checks no checksum, so it may load the damage without a word");
    else
        print_fact("torch.load:", "opens it with its defaults, also without a GPU");
    print_names(diagnosis, SD_REQUIRES_CONTAINER, true, "", "- ", "");
    print_names(diagnosis, SD_REQUIRES_PICKLE, true, "", "- ", "");
    print_names(diagnosis, SD_REQUIRES_DEVICE, true, "", "- it has tensors on ", "");
    print_names(diagnosis, SD_REQUIRES_GLOBAL, true, "", "- weights_only refuses ", "");
    print_names(diagnosis, SD_REQUIRES_GLOBAL, false, "Globals:", "",
                count_unmet(diagnosis, SD_REQUIRES_GLOBAL) > 0
                    ? " (weights_only=False would import these and may call them; this list is no "
                      "malware scan)"
                    : "");
}

static bool has_remark_on_value(const sd_diagnosis *diagnosis)
{
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        if (sd_diagnosis_at(diagnosis, i)->kind == SD_DAMAGE_REMARK &&
            sd_diagnosis_at(diagnosis, i)->path)
            return true;
    }
    return false;
}

void print_verdict(const sd_diagnosis *diagnosis, const char *file, bool finite, size_t not_checked)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    style colour = !summary->sound ? RED : lacks_checksums(summary) ? YELLOW : GREEN;
    bool to_half = cli.selection && cli.selection[0];
    printf("%s%s: %s%s%s%s\n", escaped(file),
           to_half ? formatted(", only '%s'", escaped(cli.selection)) : "", paint(stdout, colour),
           headline(diagnosis), paint(stdout, PLAIN),
           qualified(summary->format ? formatted(" (%s)", sd_format_name(summary->format)) : "",
                     not_checked));
    print_damage(diagnosis, SD_DAMAGE_STRUCTURE, "Structure:");
    print_damage(diagnosis, SD_DAMAGE_LOST, "Damaged:");
    print_damage(diagnosis, SD_DAMAGE_DOUBTFUL, "Doubtful:");
    print_damage(diagnosis, SD_DAMAGE_NONFINITE, "Not finite:");
    if (checksum_text(diagnosis))
        print_fact("Checksums:", checksum_text(diagnosis));
    if (finite && summary->sound)
        print_fact("Finite:", has_remark_on_value(diagnosis)
                                  ? "no tensor holds NaN, and no weight infinity"
                                  : "no tensor holds NaN or infinity");
    print_loading(diagnosis);
    remedy fix = find_remedy(diagnosis, file);
    if (fix.purpose)
        print_fact("Next:", fix.purpose);
    for (size_t i = 0; i < fix.commands.count; i++)
        printf("    %s\n", fix.commands.items[i]);
    remedy_free(&fix);
}

static json_t *names_as_json(const sd_diagnosis *diagnosis, sd_requirement_kind kind,
                             bool unmet_only)
{
    json_t *names = must(json_array());
    const sd_requirement *needed;
    for (size_t i = 0; (needed = sd_diagnosis_requirement(diagnosis, i)); i++) {
        if (needed->kind == kind && !(unmet_only && needed->met))
            json_append(names, json_text(needed->name));
    }
    return names;
}

static json_t *loading_as_json(const sd_diagnosis *diagnosis)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    if (!summary->loading_judged)
        return json_null();
    json_t *loading = must(json_object());
    json_set(loading, "opens", json_boolean(summary->loads));
    json_set(loading, "refused_globals", names_as_json(diagnosis, SD_REQUIRES_GLOBAL, true));
    json_set(loading, "missing_devices", names_as_json(diagnosis, SD_REQUIRES_DEVICE, true));
    json_set(loading, "pickle_obstacles", names_as_json(diagnosis, SD_REQUIRES_PICKLE, true));
    json_set(loading, "container_obstacles", names_as_json(diagnosis, SD_REQUIRES_CONTAINER, true));
    json_set(loading, "globals", names_as_json(diagnosis, SD_REQUIRES_GLOBAL, false));
    return loading;
}

json_t *verdict_as_json(const sd_diagnosis *diagnosis, const char *file)
{
    const sd_diagnosis_summary *summary = sd_diagnosis_summarize(diagnosis);
    remedy fix = find_remedy(diagnosis, file);
    json_t *verdict = must(json_object());
    json_set(verdict, "file", json_text(file));
    json_set(verdict, "format", json_text(sd_format_name(summary->format)));
    json_set(verdict, "ok", json_boolean(summary->sound));
    json_set(verdict, "damaged", damage_as_json(diagnosis, DAMAGE | KIND(SD_DAMAGE_NONFINITE)));
    json_set(verdict, "remarks", damage_as_json(diagnosis, KIND(SD_DAMAGE_REMARK)));
    json_set(verdict, "storages", json_count(summary->storages.storages));
    json_set(verdict, "unchecked", json_count(summary->storages.unchecked_storages));
    json_set(verdict, "torch_load", loading_as_json(diagnosis));
    json_t *commands = must(json_array());
    for (size_t i = 0; i < fix.commands.count; i++)
        json_append(commands, json_text(fix.commands.items[i]));
    json_set(verdict, "command", json_text(fix.commands.count ? fix.commands.items[0] : NULL));
    json_set(verdict, "commands", commands);
    json_set(verdict, "next", json_text(fix.purpose));
    remedy_free(&fix);
    return verdict;
}
