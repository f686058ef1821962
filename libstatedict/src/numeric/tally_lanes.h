/* Defines ADD_IN_LANES(), for vectors of LANES doubles. It is included once for each width.
 *
 * For each pair that differs it does what add_finite() does, without a branch that depends on the
 * data. Equal doubles of equal sign must stand for equal bits. It returns false, and leaves the
 * tally alone, if it meets an infinity, a NaN or the first difference. */
static bool ADD_IN_LANES(sd_tally *tally, const double *x, const double *y, size_t count,
                         uint64_t index, const sd_tolerance *tolerance)
{
    typedef double reals __attribute__((vector_size(8 * LANES)));
    typedef int64_t counters __attribute__((vector_size(8 * LANES)));
    /* All ones where a comparison holds. GCC would take 64-bit masks apart for SSE2. */
    typedef int32_t masks __attribute__((vector_size(8 * LANES)));

    double atol = tolerance->applies ? tolerance->atol : -1;
    double rtol = tolerance->applies ? tolerance->rtol : 0;
    reals max_abs = (reals){0} + tally->max_abs;
    reals max_rel = (reals){0} + tally->max_rel;
    reals all_gaps = {0};
    counters differing = {0};
    counters counted = {0};
    for (size_t i = 0; i < count; i += LANES) {
        reals a;
        reals b;
        memcpy(&a, x + i, sizeof a);
        memcpy(&b, y + i, sizeof b);
        reals gap = (reals)((counters)(a - b) & INT64_MAX);
        reals size = (reals)((counters)b & INT64_MAX);
        masks differs = (masks)(a != b) | (masks)(((counters)a ^ (counters)b) >> 63);
        masks counts = differs & ~(masks)(gap <= atol + rtol * size);
        all_gaps += gap;
        differing -= (counters)differs;
        counted -= (counters)counts;
        /* All ones is a NaN, which is never the larger. */
        max_abs = LARGER((reals)((masks)gap | ~counts), max_abs);
        max_rel = LARGER((reals)((masks)(gap / size) | ~counts | (masks)(size == 0)), max_rel);
    }
    sd_tally sum = *tally;
    for (size_t lane = 0; lane < LANES; lane++) {
        if (!isfinite(all_gaps[lane]) || (counted[lane] > 0 && index < tally->first_index))
            return false;
        sum.count += (uint64_t)counted[lane];
        sum.tolerated += (uint64_t)(differing[lane] - counted[lane]);
        sum.max_abs = max_abs[lane] > sum.max_abs ? max_abs[lane] : sum.max_abs;
        sum.max_rel = max_rel[lane] > sum.max_rel ? max_rel[lane] : sum.max_rel;
    }
    *tally = sum;
    return true;
}

#undef ADD_IN_LANES
#undef LANES
#undef LARGER
