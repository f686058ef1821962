/* FASTEST(name, ...) defines name() from the LOOP called name_loop(). The compiler turns the loop
 * into vector code, on x86-64 once more for AVX2. */
#ifndef SD_NUMERIC_LOOPS_H
#define SD_NUMERIC_LOOPS_H

#include <string.h>

/* A sum is kept in this many parts, so that it fills vectors without being reordered. */
enum { SD_LANES = 8 };

/* GCC would unroll this loop before it looks for vectors, and then find none. */
#define SD_EACH_LANE(lane) _Pragma("GCC unroll 1") for (size_t lane = 0; lane < SD_LANES; lane++)

/* One of an array of floats or doubles, which need not be aligned. */
#define SD_NUMBER_AT(type, numbers, index) \
    (*(type *)memcpy(&(type){0}, (const char *)(numbers) + (index) * sizeof(type), sizeof(type)))

/* A smaller sum of squares may have lost terms to underflow. */
#define SD_LEAST_SQUARES 1e-280

#define LOOP __attribute__((always_inline)) static inline void
#ifdef __x86_64__
#define FASTEST(name, parameters, ...)                                 \
    __attribute__((target("avx2"))) static void name##_avx2 parameters \
    {                                                                  \
        name##_loop(__VA_ARGS__);                                      \
    }                                                                  \
    static void name parameters                                        \
    {                                                                  \
        if (__builtin_cpu_supports("avx2"))                            \
            name##_avx2(__VA_ARGS__);                                  \
        else                                                           \
            name##_loop(__VA_ARGS__);                                  \
    }
#else
#define FASTEST(name, parameters, ...) \
    static void name parameters        \
    {                                  \
        name##_loop(__VA_ARGS__);      \
    }
#endif

#endif
