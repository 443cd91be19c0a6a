/* The switch that tests/emulator/barriers puts around each barrier and wait, in its scratch copy.
 *
 *     REMOVED_SITE    the FILE:LINE of the one call that is not made
 *     REACHED_SITES   a file to which each process appends the sites that it reaches */
#ifndef MPD_EMULATOR_REMOVAL_H
#define MPD_EMULATOR_REMOVAL_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SITE_NOT_REACHED, SITE_KEPT, SITE_REMOVED };

static inline int reach_site(const char *site) {
    const char *removed = getenv("REMOVED_SITE");
    const char *path = getenv("REACHED_SITES");
    FILE *log = path ? fopen(path, "ae") : NULL;
    if (log) {
        fprintf(log, "%s\n", site);
        fclose(log);
    }
    return removed && strcmp(removed, site) == 0 ? SITE_REMOVED : SITE_KEPT;
}

/* A removed call gives 0, which is success both for CUDA and for mpdist. */
#define UNLESS_REMOVED(site, ...)                                                                            \
    __extension__({                                                                                          \
        static int site_state;                                                                               \
        if (site_state == SITE_NOT_REACHED)                                                                  \
            site_state = reach_site(site);                                                                   \
        site_state == SITE_REMOVED ? (__typeof__(__VA_ARGS__))0 : (__VA_ARGS__);                             \
    })

#endif
