/* Launching kernels, and the loop that spreads items over a grid. */
#ifndef MPD_CUDA_LAUNCH_CUH
#define MPD_CUDA_LAUNCH_CUH

#include "kernels/cuda/device.h"
#include "kernels/cuda/platform.cuh"

enum { MPD_WARP = 32, MPD_THREADS = 256, MPD_PLAIN_SHARED_BYTES = 48 << 10 };

/* Launches on the compute stream, unless the device is warming up or has failed. */
#define MPD_RUN(cuda, kernel, grid, threads, shared_bytes, ...)                                              \
    do {                                                                                                     \
        if (!mpd_cuda_runs(cuda))                                                                            \
            break;                                                                                           \
        if ((shared_bytes) >= MPD_PLAIN_SHARED_BYTES / 2) /* static shared memory counts too */              \
            MPD_CUDA_DO(cuda, MPD_ALLOW_SHARED(kernel, shared_bytes), __func__);                             \
        MPD_CUDA_DO(cuda,                                                                                    \
                    MPD_LAUNCH(kernel, grid, threads, shared_bytes, (cuda)->streams[MPD_STREAM_COMPUTE],     \
                               __VA_ARGS__),                                                                 \
                    __func__);                                                                               \
    } while (0)

/* Launches a kernel that deals `items` to its threads with MPD_EACH_ITEM. */
#define MPD_RUN_ITEMS(device, kernel, items, ...)                                                            \
    MPD_RUN(mpd_cuda_of(device), kernel, mpd_item_grid(mpd_cuda_of(device), items), MPD_THREADS, 0,          \
            __VA_ARGS__)

/* Runs `index` over the multiples of `step` below `count`. */
#define MPD_EACH_ITEM(index, count, step)                                                                    \
    for (int64_t index = ((int64_t)blockIdx.x * MPD_THREADS + threadIdx.x) * (step); index < (count);        \
         index += (int64_t)gridDim.x * MPD_THREADS * (step))

static inline dim3 mpd_grid(int64_t x, int64_t y = 1, int64_t z = 1) {
    return dim3((unsigned)x, (unsigned)y, (unsigned)z);
}

static inline dim3 mpd_item_grid(const mpd_cuda *cuda, int64_t items) {
    return mpd_grid(mpd_min(mpd_ceil_div(items, MPD_THREADS), (int64_t)32 * cuda->processors));
}

/* Whole warps for `items`, up to `limit` threads. */
static inline int mpd_threads_for(int64_t items, int limit) {
    return (int)mpd_min(mpd_round_up(items, MPD_WARP), limit);
}

#endif
