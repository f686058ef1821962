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

/* The library names fields and ideas; a tool's user needs the option. */
static const char *advice_with_options(const sd_error *err)
{
    const char *limit = err->status == SD_ERR_LIMIT ? strstr(err->advice, "max_") : NULL;
    if (limit) {
        char *option = (char *)formatted("%s", limit);
        for (char *c = option; (c = strchr(c, '_'));)
            *c = '-';
        return formatted("%.*swith --%s", (int)(limit - err->advice), err->advice, option);
    }
    const char *choices =
        err->status == SD_ERR_AMBIGUOUS ? strstr(err->advice, "Select one of them:") : NULL;
    return choices ? formatted("Choose one with --select%s", strchr(choices, ':')) : err->advice;
}

int report_error(const sd_error *err)
{
    const char *advice = advice_with_options(err);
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
    snprintf(err->advice, sizeof err->advice, "%s", advice);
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

void warning(const char *file, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    say("warning: ", YELLOW, file, text);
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
