/* What tools say on stderr, as "tool: file: text". Texts must be safe to print already; the file's
 * name, which may be NULL, is escaped here. */
#ifndef SD_TOOLS_MESSAGES_H
#define SD_TOOLS_MESSAGES_H

#include "common/cli.h"

/* Prints the message and the advice, and under --json a document with them. Returns EXIT_TROUBLE.
 */
int report_error(const sd_error *err);

/* Fills an error of the tool's own, and returns status. */
sd_status refuse(sd_error *err, sd_status status, const char *file, const char *cause,
                 const char *advice);

/* The next step after an error, with the options that all tools share. */
const char *advice_for(const sd_error *err);

/* Offers an error's candidates as arguments of an option. */
const char *advice_to_choose(const sd_error *err, const char *option);

/* Replaces that advice, or adds to it, with what only this tool can say. */
void advise(sd_error *err, const char *advice);
void advise_more(sd_error *err, const char *sentence);

void warning(const char *file, const char *format, ...) PRINTF_LIKE(2);

/* The texts of the warnings so far, if --json was given, up to a NULL. */
const char *const *all_warnings(void);

/* Hidden by --quiet. */
void note(const char *file, const char *format, ...) PRINTF_LIKE(2);

/* A note that ends in a command, which gets a line of its own. */
void suggest(const char *file, const char *text, const char *command);

/* Whether results go to stdout as text: neither --json nor --quiet was given. */
bool prints_text(void);

#endif
