/* Save a result as one HTML page, which needs no network and can be searched and sorted.
 *
 * The file appears whole or not at all. An earlier page of this library is replaced, and any other
 * file gives SD_ERR_EXISTS. */
#ifndef STATEDICT_PAGE_H
#define STATEDICT_PAGE_H

#include <statedict/census.h>
#include <statedict/listing.h>

SD_BEGIN_DECLS

/* Its texts may be anything; the page shows them as text. */
typedef struct sd_page_options {
    size_t struct_size;
    const char *summary;      /* a line under the title; may be NULL */
    const char *const *names; /* one for each input; NULL: those that they were opened by */
    /* What the result does not cover, up to a NULL. If notes itself is NULL, the page has what the
     * result and its checkpoints know. */
    const char *const *notes;
    const sd_work_options *work;
} sd_page_options;

/* Says whether a page could be saved there, before any time goes into its content. */
SD_API sd_status sd_page_check(const char *path, sd_error *err);

/* The tree of tensors. After sd_listing_measure() it has their statistics and histograms. */
SD_API sd_status sd_listing_save_page(const sd_listing *listing, const char *path,
                                      const sd_page_options *options, sd_error *err);

/* A heat map of layers by kind of tensor, and the tree. This reads the tensors once more, for the
 * histograms of both sides. */
SD_API sd_status sd_diff_save_page(const sd_diff *diff, const char *path,
                                   const sd_page_options *options, sd_error *err);

/* A map of layers by inputs, and the disputes. Inputs without names have their numbers. */
SD_API sd_status sd_census_save_page(const sd_census *census, const char *path,
                                     const sd_page_options *options, sd_error *err);

SD_END_DECLS

#endif
