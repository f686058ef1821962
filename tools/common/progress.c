#include "common/progress.h"

#include "common/terminal.h"

enum { BAR_WIDTH = 24 };

static const double FIRST_DRAW_SECONDS = 0.4;
static const double REDRAW_SECONDS = 0.1;

static bool is_waiting;

static struct {
    const char *verb;
    double started;
    double next_draw;
    bool wanted;
    bool on_screen;
} bar;

static void draw(double done, double total, double seconds)
{
    int filled = (int)(BAR_WIDTH * done / total);
    fprintf(stderr, "\r%s [%.*s%*s] %3.0f%%  %.0f MB/s  %.0f s left\033[K", bar.verb, filled,
            "========================", BAR_WIDTH - filled, "", 100 * done / total,
            done / seconds / 1e6, seconds * (total - done) / done);
    bar.on_screen = true;
}

static bool advance(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    /* The time before the first byte would spoil the estimate. */
    if (is_waiting || bar.started == 0) {
        waiting_end();
        bar.started = monotonic_seconds();
        bar.next_draw = bar.started + FIRST_DRAW_SECONDS;
    }
    double time = bar.wanted ? monotonic_seconds() : 0;
    if (done > 0 && time >= bar.next_draw) {
        draw((double)done, (double)total, time - bar.started);
        bar.next_draw = time + REDRAW_SECONDS;
    }
    return !is_interrupted();
}

const sd_work_options *progress_start(const char *verb)
{
    static sd_work_options work = {.struct_size = sizeof work, .progress = advance};
    progress_clear();
    work.threads = cli.threads;
    bar.verb = verb;
    bar.wanted = !cli.quiet && is_terminal(stderr);
    bar.started = 0;
    return &work;
}

void progress_clear(void)
{
    if (bar.on_screen)
        fputs("\r\033[K", stderr);
    bar.on_screen = false;
}

void waiting_start(const char *verb)
{
    static char text[64];
    if (cli.quiet || !is_terminal(stderr))
        return;
    snprintf(text, sizeof text, "\r%s...\033[K", verb);
    tell_later(text, FIRST_DRAW_SECONDS);
    is_waiting = true;
}

void waiting_end(void)
{
    if (is_waiting && cancel_telling()) {
        bar.on_screen = true;
        progress_clear();
    }
    is_waiting = false;
}
