/* The op cases on the CUDA back end. */
#ifndef MPD_TEST_ON_CUDA_H
#define MPD_TEST_ON_CUDA_H

#include "tests/kernels/picks.h"

/* False if there is no GPU. Otherwise every case that is picked counts as passed or failed, whatever happens
 * to the GPU. It forks, so this process must not have used CUDA, nor started a thread. */
bool test_on_cuda(mpd_device *reference, tally *total);

#endif
