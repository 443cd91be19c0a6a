/* From nf4 to weights that a product can read. */
#include "kernels/cuda/pack.cuh"

/* The levels lie in shared memory, where a warp reads any 16 of them at once. Constant memory would serve its
 * lanes one after another. */
template <int N>
MPD_KERNEL(MPD_THREADS, 4)
dequantize(mpd_dequantize_args args) {
    static_assert((int)MPD_PACK == MPD_NF4_CODES_A_WORD, "a pack's codes are one word");
    MPD_SHARED(float, levels, MPD_NF4_LEVELS);
    const float table[MPD_NF4_LEVELS] = MPD_NF4_TABLE;
    if (threadIdx.x == 0)
        MPD_EACH (level, MPD_NF4_LEVELS)
            levels[level] = table[level];
    __syncthreads();
    MPD_EACH_ITEM (index, args.count, N) {
        const mpd_nf4_block *block = args.from + index / MPD_NF4_VALUES;
        const uint32_t codes = mpd_nf4_codes_from(block, (int)(index % MPD_NF4_VALUES));
        float x[N];
        MPD_EACH (i, N)
            x[i] = block->scale * levels[codes >> 4 * i & 15U];
        mpd_store_pack(args.to, args.dtype, index, x);
    }
}

void mpd_cuda_dequantize(mpd_device *device, const mpd_dequantize_args *args) {
    const int pack = mpd_pack_for(args->count, args->to);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(dequantize, pack), args->count / pack, *args);
}
