/* A row of the table of op cases, and how its results may be compared. */
#ifndef MPD_CHECK_CASE_H
#define MPD_CHECK_CASE_H

#include <stdint.h>

enum { MPD_CHECK_SIZES = 8 };

typedef struct mpd_trial mpd_trial;

typedef struct {
    const char *kernel;
    void (*call)(mpd_trial *);
    int64_t sizes[MPD_CHECK_SIZES]; /* cases.c says what they mean to each kernel */
    uint64_t flags;
} mpd_check_case;

typedef enum {
    MPD_CHECK_CLOSE,    /* within what the contract allows for rounding */
    MPD_CHECK_PEERS,    /* the same, where the reference is a back end that rounds on the way too */
    MPD_CHECK_SAME_BITS /* for two devices with the same kernels, or one device twice */
} mpd_check_mode;

#endif
