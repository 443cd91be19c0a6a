/* The engine's state, and what its files offer each other. training_step.c is the place to start reading. */
#ifndef MPD_ENGINE_INTERNAL_H
#define MPD_ENGINE_INTERNAL_H

#include "src/engine/engine.h"
#include "src/engine/layout.h"
#include "src/engine/scaler.h"
#include "src/optim/groups.h"

enum { MPD_STORED_ROLES = MPD_ROLE_FROZEN + 1, MPD_MAX_ALLOCATIONS = 12 + MPD_MAX_STATES };
#define MPD_ALL_FINITE UINT64_MAX

/* What follows from the options and the number of ranks, before any memory is taken. */
typedef struct {
    int first[MPD_STORED_ROLES + 1]; /* each role's first tensor, and last the count of all */
    /* Each role's tensors lie end to end in a flat buffer of this layout and type. Among frozen tensors of 16
     * bits, one in FP32 takes two of the layout's elements for each of its own. */
    mpd_layout layouts[MPD_STORED_ROLES];
    mpd_dtype dtypes[MPD_STORED_ROLES];
    int state_count; /* the most that any tensor's optimizer keeps */
    mpd_dtype wire_dtype;
} mpd_engine_plan;

typedef struct {
    mpd_role role;
    mpd_dtype dtype;    /* of the weights that the graph reads */
    int64_t begin, end; /* with its padding, in its role's layout */

    /* Trained tensors only. */
    int group; /* its parameter group, or -1 */
    mpd_group_settings settings;
    int64_t first_update; /* the engine's count of updates when its optimizer's states were zero */
    bool is_done;         /* its gradient, in this pass */
} mpd_stored_tensor;

/* What kernels add up on the device, and the host reads at once. */
typedef struct {
    mpd_exact_sum loss, squares;
    uint64_t first_non_finite; /* an index into the flat gradients, or MPD_ALL_FINITE */
    /* From here on, steps leave it alone. */
    uint64_t replica_hash, frozen_hash;
    uint64_t published_hash; /* of the frozen tensors as they first arrived */
} mpd_tally;

typedef struct {
    mpd_tally tally;
    float infinity;
} mpd_engine_pinned;

/* The step under way. In round i the ranks take micro-batches i * ranks and up. */
typedef struct {
    mpd_step given;
    double lift;
    int64_t round, rounds;
    bool in_pass, reduces;
    int tensors_done; /* from the first on, without a gap */
    int buckets_sent;
    mpd_scaler next_scaler; /* once it is decided */
} mpd_step_progress;

/* The resident form of storage, which only resident.c touches. */
typedef struct {
    void *replica, *frozen;
    float *gradients;
    int gathers_below; /* buckets from this one on have no all-gather in flight */
} mpd_resident;

/* Rows in the buffers' layout, which has one bucket. */
typedef struct {
    float *running;
    float *measured; /* by the latest pass */
    float *received; /* every rank's measurement of this rank's part */
    float *history;  /* a row for each of the step's passes */
} mpd_running_stats;

struct mpd_engine {
    mpd_engine_options options;
    mpd_engine_plan plan;
    mpd_comm *comm;
    mpd_device *device;
    /* A bucket's slot carries its gradients, then its weights. One more serves buffers and frozen tensors. */
    mpd_transport *transport;
    int rank, ranks;

    mpd_tensor *tensors;
    mpd_stored_tensor *stored; /* by tensor */
    mpd_slice *slices;
    int64_t master_slices, slice_count;

    void *allocations[MPD_MAX_ALLOCATIONS]; /* own all the device memory below */
    int allocation_count;
    bool lacks_memory;
    mpd_resident resident;
    mpd_running_stats stats;
    void *wire;     /* the gradients as they are sent; NULL where they are reduced in place */
    void *received; /* `ordered` only: in each bucket, every rank's term of this rank's part */
    float *masters, *states[MPD_MAX_STATES], *ordered_sum; /* shards */
    uint8_t *decays;                                       /* a flag for each block of the shard */
    mpd_tally *tally;

    mpd_engine_pinned *pinned;
    mpd_event *computed, *reduced;

    mpd_step_progress step;
    mpd_scaler scaler;
    int64_t updates;
    bool frozen_changed; /* on some rank, so the state must not be saved */
    double usual_norm;   /* a running mean, against which spikes are judged; 0 while there is none */
};

static inline bool mpd_engine_is_ordered(const mpd_engine *engine) {
    return engine->options.comm.reduce == MPD_REDUCE_ORDERED;
}

static inline int mpd_engine_trained_count(const mpd_engine *engine) {
    return engine->plan.first[MPD_ROLE_BUFFER];
}

/* The layout of the trained tensors, and one of its buckets. */
static inline const mpd_layout *mpd_engine_layout(const mpd_engine *engine) {
    return &engine->plan.layouts[MPD_ROLE_TRAINED];
}

static inline mpd_bucket mpd_engine_bucket(const mpd_engine *engine, int bucket) {
    return mpd_layout_bucket(mpd_engine_layout(engine), bucket, engine->rank);
}

/* What the time from here on counts as, where the step is profiled. */
static inline void mpd_engine_mark(const mpd_engine *engine, const char *label) {
    mpd_timeline_mark(engine->step.given.timeline, label);
}

/* The ranks that have a micro-batch in this round. */
static inline int mpd_engine_senders(const mpd_engine *engine, int64_t round) {
    return (int)mpd_min(engine->ranks, engine->step.given.micro_batches - round * engine->ranks);
}

/* Collective. Runs it in the transport's spare slot, and kernels from here on see the result. */
static inline void mpd_engine_exchange(mpd_engine *engine, const mpd_collective *collective) {
    mpd_engine_mark(engine, "communication");
    mpd_transport_start(engine->transport, mpd_engine_layout(engine)->buckets, collective);
    mpd_transport_join(engine->transport, mpd_engine_layout(engine)->buckets);
}

/* ---- create.c ---- */

/* Zeroed device memory that lasts as long as the engine. NULL for 0 bytes, or with `lacks_memory` set. */
void *mpd_engine_allocate(mpd_engine *engine, int64_t bytes);

/* ---- resident.c: storage, as the rest of the engine sees it. Indices are those of the layouts. ---- */

void mpd_storage_measure(const mpd_engine_plan *plan, mpd_engine_sizes *sizes);
void mpd_storage_allocate(mpd_engine *engine);
void *mpd_storage_weights(const mpd_engine *engine, mpd_role role, int64_t index);
float *mpd_storage_gradients(const mpd_engine *engine, int64_t index);
void mpd_storage_zero_gradients(mpd_engine *engine, int64_t begin, int64_t end);

/* Collective. Starts the all-gather of a bucket of the replica, whose own part is up to date. Buckets go from
 * the last to the first, which is the order in which the next forward pass needs them. */
void mpd_storage_share(mpd_engine *engine, int bucket);

/* Kernels from here on see the weights of this bucket and all later ones. */
void mpd_storage_join(mpd_engine *engine, int bucket);

/* Collective. Rounds the master weights into every rank's replica. */
void mpd_storage_rebuild_replica(mpd_engine *engine);

/* Overwrites `hash`, which is device memory, with that of this rank's weights of the role, if it has any. */
void mpd_storage_hash(mpd_engine *engine, mpd_role role, uint64_t *hash);

/* ---- reduction.c ---- */

/* Before a step's first pass. */
void mpd_reduction_clear_padding(mpd_engine *engine);

/* Collective. Starts reducing those of this pass's buckets below `end` that have not been sent. */
void mpd_reduction_send_below(mpd_engine *engine, int64_t end);

/* Collective. Sends the buckets that are left, and gets ready for the next pass. */
void mpd_reduction_send_rest(mpd_engine *engine);

/* Waits for the sum of the step's gradients, and tallies the squares of this rank's shard of it. */
void mpd_reduction_finish(mpd_engine *engine);

/* Where this rank's part of that sum lies. */
const void *mpd_reduction_sum(const mpd_engine *engine, int bucket, mpd_dtype *dtype);

/* ---- agreement.c ---- */

void mpd_engine_clear_tally(mpd_engine *engine);

/* Copies the tally to the host, and waits for it. */
mpd_status mpd_engine_read_tally(mpd_engine *engine, mpd_error *error);

/* Collective, and agreed. The step's one wait for the device, and its one exchange. It judges overflows and
 * spikes, and leaves the next scale to the caller. */
mpd_status mpd_engine_agree(mpd_engine *engine, const mpd_step_request *request, mpd_step_result *result,
                            mpd_error *error);

/* Moves the mean against which spikes are judged, after a step whose norm is finite. */
void mpd_engine_note_norm(mpd_engine *engine, const mpd_step_result *result);

/* ---- update.c ---- */

/* Collective. Clips by `norm`, updates this rank's shard, and starts sharing the new weights. */
void mpd_engine_update(mpd_engine *engine, double lr, double norm);

/* ---- running_stats.c ---- */

int64_t mpd_running_stats_bytes(const mpd_engine_plan *plan, int64_t most_passes);
void mpd_running_stats_allocate(mpd_engine *engine);

/* Keeps what the pass of this round has measured. */
void mpd_running_stats_keep(mpd_engine *engine);

/* Both are collective. Folding shares the result too. */
void mpd_running_stats_fold(mpd_engine *engine);
void mpd_running_stats_share(mpd_engine *engine);

/* ---- slices.c ---- */

/* Lists this rank's slices, and marks the blocks that decay. */
mpd_status mpd_engine_cut_slices(mpd_engine *engine, mpd_error *error);

#endif
