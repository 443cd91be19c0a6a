/* Embeddings. The gradient uses no atomics: chunks of the batch are sorted by token, and then one block for
 * each token of the vocabulary finds its rows in every chunk and adds them in the order of the batch. */
#include "kernels/cuda/pack.cuh"

enum { CHUNK = 2048, MAX_CHUNKS = 64 };

template <int N>
MPD_KERNEL(MPD_THREADS, 4)
embed(mpd_embedding_args args) {
    MPD_EACH_ITEM (index, args.samples * args.length * args.width, N) {
        const int64_t row = index / args.width, column = index % args.width;
        float x[N];
        mpd_load_pack(x, args.table, args.dtype, args.tokens[row] * args.width + column);
        if (args.positions)
            mpd_add_pack(x, args.positions, args.dtype,
                         mpd_row_position(args.position_ids, row, args.length) * args.width + column);
        mpd_store_pack(args.out, args.dtype, index, x);
    }
}

void mpd_cuda_embedding(mpd_device *device, const mpd_embedding_args *args) {
    const int pack = mpd_pack_for(args->width, args->table, args->positions, args->out);
    MPD_RUN_ITEMS(device, MPD_BY_PACK(embed, pack), args->samples * args->length * args->width / pack, *args);
}

/* An entry is token << 32 | row. Chunks are a power of two long, and padded with entries that sort last. */
typedef struct {
    uint64_t *entries;
    int chunks, chunk_size;
} sorted_rows;

/* A bitonic sort, with a thread for every two entries. */
MPD_KERNEL(CHUNK / 2, 1) sort_chunks(sorted_rows sorted, const int32_t *tokens, int rows) {
    MPD_SHARED(uint64_t, entries, CHUNK);
    const int first = blockIdx.x * sorted.chunk_size, thread = threadIdx.x;
    for (int i = thread; i < sorted.chunk_size; i += blockDim.x)
        entries[i] =
            first + i < rows ? (uint64_t)tokens[first + i] << 32 | (uint32_t)(first + i) : UINT64_MAX;
    __syncthreads();
    for (int run = 2; run <= sorted.chunk_size; run *= 2)
        for (int distance = run / 2; distance > 0; distance /= 2) {
            const int low = 2 * thread - (thread & (distance - 1)), high = low + distance;
            const uint64_t a = entries[low], b = entries[high];
            const bool in_order = (a < b) == ((low & run) == 0);
            entries[low] = in_order ? a : b;
            entries[high] = in_order ? b : a;
            __syncthreads();
        }
    for (int i = thread; i < sorted.chunk_size; i += blockDim.x)
        sorted.entries[first + i] = entries[i];
}

/* The index of the chunk's first entry whose token is at least `token`. */
MPD_DEVICE int lower_bound(sorted_rows sorted, int chunk, uint64_t token) {
    int first = chunk * sorted.chunk_size;
    for (int step = sorted.chunk_size / 2; step > 0; step /= 2)
        first += sorted.entries[first + step - 1] >> 32 < token ? step : 0;
    return first + (sorted.entries[first] >> 32 < token);
}

template <int N, int DTYPE>
MPD_KERNEL(MPD_THREADS, 2)
add_token_rows(mpd_embedding_backward_args args, sorted_rows sorted) {
    MPD_SHARED(int, bounds, 2 * MAX_CHUNKS);
    const mpd_dtype dtype = mpd_fixed_dtype<DTYPE>(args.dtype);
    const int64_t token = blockIdx.x;
    for (int i = threadIdx.x; i < 2 * sorted.chunks; i += blockDim.x)
        bounds[i] = lower_bound(sorted, i / 2, token + i % 2);
    __syncthreads();
    int uses = 0;
    for (int chunk = 0; chunk < sorted.chunks; chunk++)
        uses += bounds[2 * chunk + 1] - bounds[2 * chunk];
    if (uses == 0)
        return;
    for (int64_t column = threadIdx.x * N; column < args.width; column += blockDim.x * N) {
        float sum[N] = {};
        for (int chunk = 0; chunk < sorted.chunks; chunk++) {
            int entry = bounds[2 * chunk];
            const int end = bounds[2 * chunk + 1];
            /* A common token has thousands of rows, so several loads must be in flight. */
            for (; entry + 4 <= end; entry += 4)
                MPD_EACH (i, 4)
                    mpd_add_pack(sum, args.d_out, dtype,
                                 (uint32_t)sorted.entries[entry + i] * args.width + column);
            for (; entry < end; entry++)
                mpd_add_pack(sum, args.d_out, dtype, (uint32_t)sorted.entries[entry] * args.width + column);
        }
        mpd_add_pack(sum, args.d_table, MPD_FP32, token * args.width + column);
        mpd_store_pack(args.d_table, MPD_FP32, token * args.width + column, sum);
    }
}

static void add_rows(mpd_cuda *cuda, mpd_embedding_backward_args args, int64_t first_row, int rows) {
    sorted_rows sorted = {(uint64_t *)cuda->scratch, (int)mpd_ceil_div(rows, CHUNK), 2 * MPD_WARP};
    while (sorted.chunk_size < mpd_min(rows, CHUNK))
        sorted.chunk_size *= 2;
    MPD_RUN(cuda, sort_chunks, mpd_grid(sorted.chunks), sorted.chunk_size / 2, 0, sorted,
            args.tokens + first_row, rows);
    args.d_out = mpd_element(args.d_out, args.dtype, first_row * args.width);
    const int pack = mpd_pack_for(args.width, args.d_out, args.d_table);
    MPD_RUN(cuda, MPD_BY_PACK_AND_DTYPE(add_token_rows, pack, args.dtype), mpd_grid(args.vocab),
            mpd_threads_for(args.width / pack, MPD_THREADS), 0, args, sorted);
}

static void add_to_table(mpd_cuda *cuda, const mpd_embedding_backward_args *args) {
    const int64_t rows = args->samples * args->length;
    for (int64_t row = 0; args->d_table && row < rows; row += CHUNK * MAX_CHUNKS)
        add_rows(cuda, *args, row, (int)mpd_min(rows - row, CHUNK * MAX_CHUNKS));
}

void mpd_cuda_embedding_backward(mpd_device *device, const mpd_embedding_backward_args *args) {
    add_to_table(mpd_cuda_of(device), args);
    if (args->position_ids) { /* then the positions are looked up just as tokens are */
        mpd_embedding_backward_args positions = *args;
        positions.vocab = args->position_count;
        positions.tokens = args->position_ids;
        positions.d_table = args->d_positions;
        add_to_table(mpd_cuda_of(device), &positions);
    } else if (args->d_positions) {
        const int64_t sample_size = args->length * args->width;
        const mpd_column_sums_args over_samples = {args->dtype, args->samples,     sample_size, sample_size,
                                                   args->d_out, args->d_positions, true};
        mpd_cuda_column_sums(device, &over_samples);
    }
}
