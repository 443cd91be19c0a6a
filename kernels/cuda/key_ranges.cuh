/* What a warp asks about the keys that its lanes' queries see. The whole warp calls these, and all its lanes
 * get the same answer. */
#ifndef MPD_CUDA_KEY_RANGES_CUH
#define MPD_CUDA_KEY_RANGES_CUH

#include "kernels/cuda/arithmetic.cuh"

MPD_DEVICE bool mpd_any_sees(mpd_key_range own, int64_t first_key, int keys) {
    return __any_sync(MPD_ALL_LANES, own.first < (int)first_key + keys && own.last >= (int)first_key);
}

MPD_DEVICE bool mpd_all_see_all(mpd_key_range own, int first_key, int keys) {
    return __all_sync(MPD_ALL_LANES, own.first <= first_key && own.last >= first_key + keys - 1);
}

/* The smallest range that holds every lane's. */
MPD_DEVICE mpd_key_range mpd_warp_hull(mpd_key_range own) {
    MPD_UNROLL
    for (int distance = MPD_WARP / 2; distance > 0; distance /= 2) {
        own.first = min(own.first, __shfl_xor_sync(MPD_ALL_LANES, own.first, distance));
        own.last = max(own.last, __shfl_xor_sync(MPD_ALL_LANES, own.last, distance));
    }
    return own;
}

#endif
