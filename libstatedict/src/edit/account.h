/* Every edit ends by comparing what the checkpoint held with what it will hold. Whatever is gone
 * without the edit's word joins the checkpoint's dropped values, which a save must answer for. */
#ifndef SD_EDIT_ACCOUNT_H
#define SD_EDIT_ACCOUNT_H

#include "edit/edit.h"

/* Says that a value has a successor in the result. Its members need their own. */
static inline void sd_edit_replaces(sd_edit *edit, const sd_node *value)
{
    if (value->id < edit->node_count)
        edit->accounted[value->id] = true;
}

/* Says that a value may go with all that is in it, since the caller asked for that or an equal one
 * stays. False if memory ran out. */
bool sd_edit_releases(sd_edit *edit, const sd_node *value);

/* The same for a value that the edit cannot keep, for the reason that the omission gives. value may
 * be NULL. The reason must outlive the checkpoint. */
sd_status sd_edit_omits(sd_edit *edit, const sd_node *value, sd_dropped omission, sd_error *err);

/* Called before the drafts take effect. */
sd_status sd_edit_account(sd_edit *edit, sd_error *err);

#endif
