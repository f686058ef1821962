/* The one sequence of every tool that writes a checkpoint: open, edit, map devices, save, report.
 */
#ifndef SD_TOOLS_REWRITE_H
#define SD_TOOLS_REWRITE_H

#include "reports/left_out.h"

/* What rewrite_options say. */
typedef struct rewrite_settings {
    const char *output;
    bool in_place;
    bool dry_run;
    bool force;
    const char *format;
    const char *map_location;
    bool skip_unsupported;
    /* sd-convert's own */
    bool weights_only;
    uint64_t max_shard_size;
} rewrite_settings;

extern rewrite_settings rewriting;
extern const cli_option rewrite_options[];

typedef struct rewrite {
    const char *input;
    sd_checkpoint *checkpoint;
    sd_edit_options edit; /* with the user's selection, and the log */
    sd_save_options save;
    cli_list written; /* the files, with any index last */
    cli_list copied;  /* beside them, from the input's folder */
    left_out left_out;
    bool extracted;   /* the checkpoint was replaced by its state dict */
    bool altered;     /* by the tool, in a way that the log does not show */
    bool loss_wanted; /* the user's own options say what is to go, so -i needs no --force */
    int exit_status;  /* if all goes well */
} rewrite;

/* A tool's own steps. Any may be NULL. */
typedef struct rewrite_steps {
    sd_status (*edit)(rewrite *job, sd_error *err);
    /* After the save: notes, or further fields under --json. result lists what was written,
     * and is NULL if that is past the limits of a listing. */
    void (*remark)(const rewrite *job, const sd_listing *result);
    /* Sets job->checkpoint, in place of cli_open(). */
    sd_status (*open)(rewrite *job, sd_error *err);
    /* An edit of the whole input, before its state dict is taken out. */
    sd_status (*trim)(rewrite *job, sd_error *err);
} rewrite_steps;

/* Whether -o, -i or -n was given. */
bool rewrite_requested(void);

/* Rewrites the first input, and returns the exit status. */
int rewrite_run(const rewrite_steps *steps);

/* Its steps, for several inputs. Call rewrite_free() after rewrite_start(), whatever the result. */
sd_status rewrite_start(rewrite *job, const char *input, const rewrite_steps *steps, sd_error *err);
sd_status rewrite_save(rewrite *job, sd_error *err);
void rewrite_report(const rewrite *job, const rewrite_steps *steps, bool saved);
void rewrite_free(rewrite *job);

/* Sets job->save to what the user asked for, and has it report to the job. */
void rewrite_listen(rewrite *job);

/* How many changes of a kind the log has. */
size_t rewrite_count(const rewrite *job, sd_change_kind kind);

#endif
