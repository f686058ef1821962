#include "common/messages.h"

#include "common/json.h"
#include "common/progress.h"
#include "common/terminal.h"
#include "common/text.h"

#include <stdarg.h>
#include <string.h>

static void say(const char *label, style colour, const char *file, const char *text)
{
    progress_clear();
    fflush(stdout);
    const char *name = file ? formatted("%s: ", escaped(file)) : "";
    fprintf(stderr, "%s%s:%s %s%s%s%s", paint(stderr, *label ? BOLD : colour), cli.tool->name,
            paint(stderr, PLAIN), name, paint(stderr, colour), label, paint(stderr, PLAIN));
    print_paragraph(stderr, text, strlen(cli.tool->name) + 2 + display_width(name) + strlen(label),
                    2);
}

const char *advice_for(const sd_error *err)
{
    /* The library names no tool and no option. Advice that starts with a space adds to its own. */
    static const char *const advice[] = {
        [SD_CAUSE_OUTPUT_IS_FOLDER] = "End its name with / to write into it, or name a file.",
        [SD_CAUSE_DAMAGED] =
            " Otherwise sd-verify says what is damaged, and sd-repair saves what is intact.",
        [SD_CAUSE_MALFORMED_LISTING] =
            "Make it again with: sd-load CHECKPOINT --json --hash > LISTING",
        [SD_CAUSE_NO_HASHES] = "Make it again with: sd-load CHECKPOINT --json --hash",
        [SD_CAUSE_WHOLE_MODEL] = "Take out its state dict first, with: sd-convert --weights-only",
        [SD_CAUSE_NOT_IN_PLACE] =
            "Give -o OUT, or use sd-convert, to write an ordinary checkpoint.",
        [SD_CAUSE_MAX_PICKLE_SIZE] =
            "If you trust the file, raise the limit with --max-pickle-size.",
        [SD_CAUSE_MAX_DEPTH] = "If you trust the file, raise the limit with --max-depth.",
        [SD_CAUSE_MAX_PATHS] = "If you trust the file, raise the limit with --max-paths.",
        [SD_CAUSE_MAX_INFLATION] = "If you trust the file, raise the limit with --max-inflation.",
        [SD_CAUSE_MAX_EXPANSION] = "If you trust the file, raise the limit with --max-expansion.",
        [SD_CAUSE_NO_STATE_DICT] = " sd-load shows what the file holds.",
        [SD_CAUSE_FILE_EXISTS] = "Give --force to replace it, or choose another name.",
        [SD_CAUSE_PREFIX_EXISTS] =
            "Give --again to add it a second time, or --select another part.",
        [SD_CAUSE_UNSUPPORTED_TENSOR] =
            "Write a .pt file instead, or give --skip-unsupported to leave that out.",
        [SD_CAUSE_LONE_SHARD] =
            "Name its folder to change all shards and the index together, or give --force.",
        [SD_CAUSE_OUTPUT_IS_INPUT] = "Give -i to change the file in place, or choose another name.",
        [SD_CAUSE_SHADOWED] = " Or give --force to write all the same.",
        [SD_CAUSE_NO_CONFIG] = "Name the model's configuration with --config FILE.",
        [SD_CAUSE_NO_LORA_CONFIG] = "Give --lora-alpha A, or --lora-config adapter_config.json.",
        [SD_CAUSE_NO_BLOCK_SIZE] = "Give it with --block-size, such as --block-size 128x128.",
        [SD_CAUSE_NO_SPECTRAL_DIM] =
            "Give --spectral-dim 1 for a transposed convolution, and else --spectral-dim 0.",
        [SD_CAUSE_LONE_ADAPTER] = "Merge it into its model: sd-convert BASE --merge-lora ADAPTER",
        [SD_CAUSE_NEEDED_TENSOR] = " To go without it, name it with sd-rename's --drop.",
        [SD_CAUSE_SCALED_WEIGHT] = " sd-convert --fold makes those from float8 with scales.",
    };
    sd_cause cause = sd_error_cause(err);
    if (cause == SD_CAUSE_SEVERAL_STATE_DICTS)
        return advice_to_choose(err, "--select");
    if ((cause == SD_CAUSE_SEVERAL_MEMBERS || cause == SD_CAUSE_NO_SUCH_MEMBER) &&
        sd_error_candidate_count(err) > 0)
        return advice_to_choose(err, "--member");
    const char *own = (size_t)cause < COUNT_OF(advice) ? advice[cause] : NULL;
    return !own ? err->advice : own[0] == ' ' ? formatted("%s%s", err->advice, own) : own;
}

const char *advice_to_choose(const sd_error *err, const char *option)
{
    const char *text = formatted("Choose one with %s:", option);
    for (size_t i = 0; i < sd_error_candidate_count(err); i++) {
        const char *candidate = sd_error_candidate(err, i);
        if (!candidate)
            return formatted("%s ...", text);
        text = formatted("%s%s '%s'", text, i ? "," : "", candidate);
    }
    return text;
}

int report_error(const sd_error *err)
{
    const char *advice = advice_for(err);
    cli.gpu_has_hung |= sd_error_cause(err) == SD_CAUSE_HANG;
    say("", RED, NULL, err->message);
    if (advice[0]) {
        fputs("  ", stderr);
        print_paragraph(stderr, advice, 2, 2);
    }
    if (cli.json && !json_started()) {
        json_field("error", json_pack("{s:o, s:o}", "message", json_text(err->message), "advice",
                                      json_text(advice)));
        json_finish();
    }
    return EXIT_TROUBLE;
}

void advise(sd_error *err, const char *advice)
{
    /* The rest is zeroed, which leaves no cause for advice_for() to act on. */
    strncpy(err->advice, advice, sizeof err->advice - 1);
    err->advice[sizeof err->advice - 1] = '\0';
}

void advise_more(sd_error *err, const char *sentence)
{
    const char *before = advice_for(err);
    advise(err, formatted("%s%s%s", before, before[0] ? " " : "", sentence));
}

sd_status refuse(sd_error *err, sd_status status, const char *file, const char *cause,
                 const char *advice)
{
    err->status = status;
    snprintf(err->message, sizeof err->message, "%.500s%s%s", file ? escaped(file) : "",
             file ? ": " : "", cause);
    advise(err, advice);
    return status;
}

static cli_list warnings;

const char *const *all_warnings(void)
{
    cli_append(&warnings, NULL);
    warnings.count--;
    return warnings.items;
}

void warning(const char *file, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    say("warning: ", YELLOW, file, text);
    if (cli.json)
        cli_append(&warnings, must(strdup(text)));
}

void note(const char *file, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!cli.quiet)
        say("note: ", DIM, file, text);
}

void suggest(const char *file, const char *text, const char *command)
{
    if (cli.quiet)
        return;
    note(file, "%s", text);
    fprintf(stderr, "    %s\n", command);
}

bool prints_text(void)
{
    return !cli.json && !cli.quiet;
}
