/* sd-rename --draft: writes a recipe in place of a checkpoint. */
#ifndef SD_TOOLS_DRAFT_H
#define SD_TOOLS_DRAFT_H

/* Returns the exit status, which says whether the recipe makes the input fit the target. */
int write_draft(const char *input, const char *target, const char *path);

#endif
