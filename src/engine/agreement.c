/* The one exchange in which the ranks learn what a step came to. */
#include "src/engine/internal.h"

#include <stddef.h>

/* A ballot names a rank in its low bits, so that one maximum finds both a value and who has it. */
enum { RANK_BITS = 24, RANK_MASK = (1 << RANK_BITS) - 1, NOBODY = -1 };
enum { LONGEST_WAIT_MICROSECONDS = INT32_MAX };

/* Spikes are judged against a mean over about this many steps, once it has seen a few. */
enum { NORM_MEMORY = 50, NORM_WARM_UP = 10 };

typedef struct {
    mpd_exact_sum loss, squares;
    /* From here on, maxima. Flags are integers, because a maximum of floats may drop NaN. */
    int64_t failed;
    int64_t bad_loss, bad_gradient; /* ballots, or NOBODY */
    int64_t shortest_wait, longest_wait;
    int64_t votes[MPD_VOTES];
} agreement;

/* The lowest value wins, and among equals the lowest rank. */
static int64_t ballot(int64_t value, int rank) {
    return INT64_MAX - (value << RANK_BITS | rank);
}

static int64_t ballot_value(int64_t cast) {
    return (INT64_MAX - cast) >> RANK_BITS;
}

static int ballot_rank(int64_t cast) {
    return (int)((INT64_MAX - cast) & RANK_MASK);
}

void mpd_engine_clear_tally(mpd_engine *engine) {
    mpd_device *device = engine->device;
    device->backend->fill(device, engine->tally, 0, offsetof(mpd_tally, first_non_finite));
    device->backend->fill(device, &engine->tally->first_non_finite, 0xff, sizeof(uint64_t));
}

mpd_status mpd_engine_read_tally(mpd_engine *engine, mpd_error *error) {
    engine->device->backend->copy(engine->device, MPD_STREAM_COMPUTE, MPD_TO_HOST, &engine->pinned->tally,
                                  engine->tally, sizeof *engine->tally);
    return mpd_engine_wait(engine, error);
}

static int tensor_at(const mpd_engine *engine, uint64_t index) {
    int tensor = 0;
    while (tensor + 1 < mpd_engine_trained_count(engine) && (uint64_t)engine->stored[tensor].end <= index)
        tensor++;
    return tensor;
}

static agreement own_findings(const mpd_engine *engine, const mpd_step_request *request) {
    const mpd_tally *tally = &engine->pinned->tally;
    const double seconds =
        engine->device->backend->event_seconds(engine->device, engine->computed, engine->reduced);
    const int64_t waited = (int64_t)fmin(fmax(seconds * 1e6, 0), LONGEST_WAIT_MICROSECONDS);
    agreement own = {
        .loss = tally->loss,
        .squares = tally->squares,
        .bad_loss = NOBODY,
        .bad_gradient = NOBODY,
        .shortest_wait = ballot(waited, engine->rank),
        .longest_wait = waited,
    };
    mpd_exact_merge(&own.loss, &request->loss);
    if (own.loss.non_finite)
        own.bad_loss = ballot(0, engine->rank);
    if (tally->first_non_finite != MPD_ALL_FINITE)
        own.bad_gradient = ballot(tensor_at(engine, tally->first_non_finite), engine->rank);
    memcpy(own.votes, request->votes, sizeof own.votes);
    return own;
}

static mpd_status exchange(mpd_engine *engine, const mpd_step_request *request, agreement *all,
                           mpd_error *error) {
    enum { WORDS = sizeof *all / sizeof(int64_t), SUMS = offsetof(agreement, failed) / sizeof(int64_t) };
    mpd_engine_mark(engine, "agreement");
    mpd_status status = mpd_engine_read_tally(engine, error);
    if (status == MPD_OK)
        status = request->status;
    *all = status == MPD_OK ? own_findings(engine, request) : (agreement){.failed = true};
    if (mpd_comm_is_broken(engine->comm))
        return status == MPD_OK ? mpd_comm_agree(engine->comm, "the agreement", status, error) : status;
    int64_t words[WORDS];
    memcpy(words, all, sizeof words);
    MPD_TRY(mpd_comm_reduce(engine->comm, "the agreement", words, SUMS, WORDS - SUMS, error));
    memcpy(all, words, sizeof words);
    return all->failed ? mpd_comm_agree(engine->comm, "a failed step", status, error) : MPD_OK;
}

static bool is_spike(const mpd_engine *engine, double norm) {
    const double factor = engine->options.optimizer.spike;
    return factor > 0 && engine->updates >= NORM_WARM_UP && engine->usual_norm > 0 &&
           norm > factor * engine->usual_norm;
}

/* A spike moves the mean a little too, so that a lasting rise is accepted in the end. */
void mpd_engine_note_norm(mpd_engine *engine, const mpd_step_result *result) {
    const bool spike = result->outcome == MPD_STEP_SPIKE;
    const double norm = spike ? engine->options.optimizer.spike * engine->usual_norm : result->grad_norm;
    const int64_t memory = engine->usual_norm > 0 ? mpd_min(engine->updates + 1, NORM_MEMORY) : 1;
    engine->usual_norm += (norm - engine->usual_norm) / (double)memory;
}

static mpd_step_result judge(const mpd_engine *engine, const agreement *all) {
    const int64_t targets = engine->step.given.targets;
    mpd_step_result result = {
        .outcome = MPD_STEP_APPLIED,
        .loss = targets ? mpd_exact_value(&all->loss) / (double)targets : (double)NAN,
        .grad_norm = sqrt(mpd_exact_value(&all->squares)),
        .usual_norm = engine->usual_norm,
        .scale = engine->scaler.scale,
        .next_scale = engine->scaler.scale,
        .last_rank = ballot_rank(all->shortest_wait),
        .lag_seconds = (double)(all->longest_wait - ballot_value(all->shortest_wait)) / 1e6,
    };
    memcpy(result.votes, all->votes, sizeof result.votes);
    if (targets == 0) {
        result.outcome = MPD_STEP_NO_TARGETS;
    } else if (all->bad_loss != NOBODY) {
        result.outcome = MPD_STEP_FORWARD_OVERFLOW;
        result.rank = ballot_rank(all->bad_loss);
    } else if (all->bad_gradient != NOBODY) {
        result.outcome = MPD_STEP_BACKWARD_OVERFLOW;
        result.rank = ballot_rank(all->bad_gradient);
        result.tensor = (int)ballot_value(all->bad_gradient);
        result.grad_norm = NAN;
    } else if (all->squares.non_finite) {
        result.outcome = MPD_STEP_SUM_OVERFLOW;
    } else if (is_spike(engine, result.grad_norm)) {
        result.outcome = MPD_STEP_SPIKE;
    }
    return result;
}

mpd_status mpd_engine_agree(mpd_engine *engine, const mpd_step_request *request, mpd_step_result *result,
                            mpd_error *error) {
    agreement all;
    MPD_TRY(exchange(engine, request, &all, error));
    *result = judge(engine, &all);
    return MPD_OK;
}
