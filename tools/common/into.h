/* sd-load --into: the verdict of load_state_dict(), and the command that makes the file fit. */
#ifndef SD_TOOLS_INTO_H
#define SD_TOOLS_INTO_H

/* Returns the exit status. */
int check_into(const char *input, const char *target);

#endif
