/* Spells a pairing as a few general rules. */
#ifndef SD_FIT_RULES_SPELLING_H
#define SD_FIT_RULES_SPELLING_H

#include "fit/links.h"

/* The rules give each key the name of its link, and drop those that the model could not load. They
 * also drop a key that no rule can spell, such as one with a line break. */
sd_status sd_spell_rules(sd_rules **out, const sd_links *links, const char *file, sd_error *err);

#endif
