/* The memory that a rank needs, known without allocating, and the micro-batch that fits. Not collective. */
#ifndef MPD_FOOTPRINT_H
#define MPD_FOOTPRINT_H

#include "src/data/batching.h"
#include "src/engine/engine.h"
#include "src/models/model.h"

typedef enum {
    MPD_BYTES_REPLICA,
    MPD_BYTES_GRADIENTS,
    MPD_BYTES_WIRE,
    MPD_BYTES_MASTER,
    MPD_BYTES_OPTIMIZER,
    MPD_BYTES_ACTIVATIONS,
    MPD_BYTES_BATCH,
    MPD_BYTES_SNAPSHOT, /* host memory, so it is in the total on the CPU only */
    MPD_BYTES_RUNTIME,  /* the program, MPI and the device's workspace */
    MPD_BYTES_KINDS
} mpd_bytes_kind;

typedef struct {
    mpd_batching batching;
    int64_t bytes[MPD_BYTES_KINDS], total;
    int64_t parameters, frozen_parameters; /* the first counts both */
    mpd_engine_sizes engine;               /* of all objectives together */
} mpd_footprint;

typedef struct {
    const mpd_config *config; /* resolved */
    mpd_device_kind kind;
    int threads, ranks;
    bool trains;                        /* otherwise it holds a replica alone, and runs forward */
    int64_t room;                       /* bytes */
    int64_t kept, kept_with_batch_norm; /* a resumed run's automatic micro-batch, or 0 */
} mpd_footprint_request;

/* The model, for training or evaluating on this kind of device. With `has_records` or data.separate_documents
 * it takes several records in a row, if its family can. Destroy it in any case. */
mpd_status mpd_model_for(const mpd_config *config, mpd_device_kind kind, bool has_records, mpd_model *model,
                         mpd_error *error);

/* The engine for a graph's own parameters. The caller frees `tensors`, which is NULL when memory runs out. */
mpd_engine_options mpd_engine_options_for(const mpd_config *config, const mpd_graph *graph,
                                          mpd_batching batching);

/* Takes train.micro_batch or the kept one, or else the largest that leaves no rank idle and fits with some
 * room to spare, or else 1. With batch norm it depends on the batch alone. The model is left planned for it.
 */
mpd_status mpd_footprint_choose(const mpd_footprint_request *request, const mpd_model *model,
                                mpd_footprint *footprint, mpd_error *error);

/* MPD_BAD_INPUT, with what would help, if it is over the room. */
mpd_status mpd_footprint_check(const mpd_footprint_request *request, const mpd_model *model,
                               const mpd_footprint *footprint, mpd_error *error);

/* How often a step sends the gradients. */
int64_t mpd_footprint_reductions(const mpd_config *config, mpd_batching batching);

/* {"replica": bytes, ...}, or NULL when memory runs out. */
json_t *mpd_footprint_to_json(const mpd_footprint *footprint);

#endif
