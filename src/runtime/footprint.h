/* The memory that a rank needs, known without allocating, and the settings that fit. Not collective. */
#ifndef MPD_FOOTPRINT_H
#define MPD_FOOTPRINT_H

#include "src/data/batching.h"
#include "src/engine/engine.h"
#include "src/runtime/building.h"

typedef enum {
    MPD_BYTES_REPLICA,
    MPD_BYTES_GRADIENTS,
    MPD_BYTES_WIRE,
    MPD_BYTES_MASTER,
    MPD_BYTES_OPTIMIZER,
    MPD_BYTES_ACTIVATIONS,
    MPD_BYTES_BATCH,
    MPD_BYTES_SNAPSHOT, /* these two are host memory, so they are in the total on the CPU only */
    MPD_BYTES_OFFLOADED,
    MPD_BYTES_RUNTIME, /* the program, MPI and the device's workspace */
    MPD_BYTES_KINDS
} mpd_bytes_kind;

typedef struct {
    mpd_batching batching;
    mpd_shard shard; /* never auto */
    int64_t bytes[MPD_BYTES_KINDS], total;
    int64_t parameters, frozen_parameters; /* the first counts both */
    mpd_engine_sizes engine;               /* of all objectives together */
} mpd_footprint;

typedef struct {
    mpd_model_request model; /* unless it trains, a rank holds only weights, and runs forward */
    int threads, ranks;
    int64_t room; /* bytes */
    bool is_resumed;
    int64_t kept, kept_with_batch_norm; /* a resumed run's automatic micro-batch, or 0 */
    mpd_shard kept_shard;               /* and its automatic sharding, or auto */
} mpd_footprint_request;

/* The engine for a graph's own parameters. The caller frees `tensors`, which is NULL when memory runs out. */
mpd_engine_options mpd_engine_options_for(const mpd_config *config, const mpd_graph *graph,
                                          const mpd_footprint *footprint);

/* Whether it fits with room to spare for CUDA's and NCCL's own memory, or on the CPU for other programs. */
bool mpd_footprint_is_comfortable(const mpd_footprint_request *request, const mpd_footprint *footprint);

/* With the smallest micro-batch that the settings allow. It takes comm.shard, or the kept one if that still
 * fits, or else the least sharding that is comfortable, or else the one that needs least. */
mpd_status mpd_footprint_smallest(const mpd_footprint_request *request, const mpd_model *model,
                                  mpd_footprint *footprint, mpd_error *error);

/* With that sharding, it takes train.micro_batch or the kept one, or else the largest that leaves no rank
 * idle and is comfortable, or else 1. With batch norm it depends on the batch alone. The model is left
 * planned for it. */
mpd_status mpd_footprint_choose(const mpd_footprint_request *request, const mpd_model *model,
                                mpd_footprint *footprint, mpd_error *error);

/* Bytes that a rank sends in a step. */
int64_t mpd_footprint_gradients_sent(const mpd_footprint *footprint);
int64_t mpd_footprint_weights_sent(const mpd_footprint *footprint);

/* {"replica": bytes, ...}, or NULL when memory runs out. */
json_t *mpd_footprint_to_json(const mpd_footprint *footprint);

#endif
