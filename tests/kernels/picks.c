#include "tests/kernels/picks.h"

#include <stdio.h>
#include <stdlib.h>

bool case_is_picked(const char *title, const char *kernel, const char *name) {
    const char *only_kernel = getenv("TEST_KERNEL");
    if (only_kernel && strcmp(only_kernel, kernel) != 0)
        return false;
    char titled[2 * MPD_CHECK_NAME_BYTES];
    snprintf(titled, sizeof titled, "%s %s", title, name);
    const char *only = getenv("TEST_ONLY");
    while (only && *only) {
        const size_t length = strcspn(only, " ");
        const bool unwanted = *only == '-';
        if ((memmem(titled, strlen(titled), only + unwanted, length - unwanted) != NULL) == unwanted)
            return false;
        only += length + strspn(only + length, " ");
    }
    return true;
}

static bool takes_heavy_cases(const char *device_name) {
    const char *choice = getenv("TEST_HEAVY");
    return choice ? strcmp(choice, "0") != 0 : !strcasestr(device_name, "emulat");
}

bool op_case_is_picked(const char *title, const mpd_check_case *row, mpd_dtype dtype,
                       const char *device_name) {
    char name[MPD_CHECK_NAME_BYTES];
    mpd_check_name(row, dtype, name);
    return (!mpd_check_is_heavy(row) || takes_heavy_cases(device_name)) &&
           case_is_picked(title, row->kernel, name);
}

void case_announce(const char *title, const char *name) {
    if (getenv("TEST_VERBOSE"))
        printf("%s %s\n", title, name);
}

void tally_count(tally *group, const char *title, mpd_status status, const mpd_error *error) {
    group->passed += status == MPD_OK;
    group->failed += status != MPD_OK;
    if (status != MPD_OK)
        printf("FAILED %s: %s\n", title, error->message);
}

void tally_sum_up(tally group, const char *title, const char *device_name, tally *total) {
    if (group.passed + group.failed > 0)
        printf("%s (%s): %d passed, %d failed\n", title, device_name, group.passed, group.failed);
    total->passed += group.passed;
    total->failed += group.failed;
}
