#include "reports/diagnosis.h"

#include "common/messages.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"

#include <string.h>

enum { LABEL_WIDTH = 14 };

sd_status diagnose(sd_diagnosis **out, const char *file, bool finite, sd_error *err)
{
    sd_diagnosis_options options = SD_OPTIONS(sd_diagnosis_options);
    options.selection = cli.selection;
    options.open = &cli.open;
    options.work = progress_start("Checking");
    options.finite = finite;
    waiting_start("Reading");
    sd_status status = sd_diagnosis_new(out, file, &options, err);
    waiting_end();
    progress_clear();
    return status;
}

size_t count_damage(const sd_diagnosis *diagnosis, damage_kinds kinds)
{
    size_t count = 0;
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++)
        count += (KIND(sd_diagnosis_at(diagnosis, i)->kind) & kinds) != 0;
    return count;
}

void print_fact(const char *label, const char *text)
{
    printf("  %-*s", LABEL_WIDTH - 2, label);
    print_wrapped(stdout, text, LABEL_WIDTH, LABEL_WIDTH, terminal_width(stdout));
}

void print_damage(const sd_diagnosis *diagnosis, sd_damage_kind kind, const char *heading)
{
    const char *reason = NULL;
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        const sd_damage *damage = sd_diagnosis_at(diagnosis, i);
        if (damage->kind != kind)
            continue;
        if (!reason || !damage->path || strcmp(reason, damage->reason) != 0)
            print_fact(reason ? "" : heading,
                       formatted("%s%s", damage->reason, damage->path ? ":" : ""));
        reason = damage->reason;
        if (damage->path)
            printf("%*s%s%s%s\n", LABEL_WIDTH + 2, "", paint(stdout, BOLD), path_text(damage->path),
                   paint(stdout, PLAIN));
    }
}

void warn_of_remarks(const sd_diagnosis *diagnosis, const char *file)
{
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        const sd_damage *remark = sd_diagnosis_at(diagnosis, i);
        if (remark->kind == SD_DAMAGE_REMARK)
            warning(file, "%s%s", remark->reason, in_path(remark->path));
    }
}

json_t *damage_as_json(const sd_diagnosis *diagnosis, damage_kinds kinds)
{
    static const char *const names[] = {
        [SD_DAMAGE_STRUCTURE] = "structure", [SD_DAMAGE_LOST] = "lost",
        [SD_DAMAGE_DOUBTFUL] = "doubtful",   [SD_DAMAGE_FILLED] = "filled",
        [SD_DAMAGE_NONFINITE] = "nonfinite", [SD_DAMAGE_REMARK] = "remark"};
    json_t *list = must(json_array());
    for (size_t i = 0; i < sd_diagnosis_count(diagnosis); i++) {
        const sd_damage *damage = sd_diagnosis_at(diagnosis, i);
        if (KIND(damage->kind) & kinds)
            json_append(list, json_pack("{s:o, s:s, s:o}", "path", json_path(damage->path), "kind",
                                        names[damage->kind], "reason", json_text(damage->reason)));
    }
    return list;
}
