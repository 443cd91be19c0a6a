/* The op cases: one table that holds every kernel to its contract, on any back end. Device memory is
 * reached through backend.h alone. Nothing here is collective. */
#ifndef MPD_CHECK_H
#define MPD_CHECK_H

#include "kernels/backend.h"
#include "kernels/check/case.h"

enum { MPD_CHECK_NAME_BYTES = 160 };

/* NULL past the last. Every case suits every dtype. */
const mpd_check_case *mpd_check_case_at(int index);

/* Each kernel at the shapes of gpt2-124m, for mpd_check_time. NULL past the last. */
const mpd_check_case *mpd_check_timed_case_at(int index);

/* Whether it is too large for an emulator or a quick check. */
bool mpd_check_is_heavy(const mpd_check_case *row);

/* As "matmul 33x17x65 b_transposed bias fp16". */
void mpd_check_name(const mpd_check_case *row, mpd_dtype dtype, char name[MPD_CHECK_NAME_BYTES]);

/* Runs the case on both devices. Fails, naming the case, the buffer and the element, if their results
 * differ or either changes a byte that is not an output. */
mpd_status mpd_check_run(const mpd_check_case *row, mpd_dtype dtype, mpd_check_mode mode, mpd_device *device,
                         mpd_device *reference, mpd_error *error);

/* The mean time of `repeats` calls that follow a first one. */
mpd_status mpd_check_time(const mpd_check_case *row, mpd_dtype dtype, mpd_device *device, int repeats,
                          double *seconds, mpd_error *error);

#endif
