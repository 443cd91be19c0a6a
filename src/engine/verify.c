/* Finding weights that have changed by themselves, as they do in faulty memory or on a faulty network. */
#include "src/engine/internal.h"

static const char what[] = "comparing the replicas";

typedef struct {
    int64_t count;
    int rank; /* the first, and its host */
    char host[sizeof((mpd_topology *)NULL)->host];
} culprits;

/* Collective. The ranks on which `is_wrong`. */
static mpd_status find_culprits(mpd_engine *engine, bool is_wrong, culprits *found, mpd_error *error) {
    int64_t values[] = {is_wrong, is_wrong ? -engine->rank : -engine->ranks};
    MPD_TRY(mpd_comm_reduce(engine->comm, what, values, 1, 1, error));
    *found = (culprits){.count = values[0], .rank = (int)-values[1]};
    if (found->count == 0)
        return MPD_OK;
    memcpy(found->host, mpd_comm_topology(engine->comm)->host, sizeof found->host);
    return mpd_comm_broadcast(engine->comm, what, found->rank, found->host, sizeof found->host, error);
}

static mpd_status compare_replicas(mpd_engine *engine, int64_t *hash, bool *equal, mpd_error *error) {
    const mpd_tally *tally = &engine->pinned->tally;
    mpd_weights_hash(engine, MPD_ROLE_TRAINED, &engine->tally->replica_hash);
    mpd_weights_hash(engine, MPD_ROLE_FROZEN, &engine->tally->frozen_hash);
    MPD_TRY(
        mpd_comm_agree(engine->comm, "hashing the replicas", mpd_engine_read_tally(engine, error), error));
    const bool is_sharded = engine->options.comm.shard == MPD_SHARD_WEIGHTS;
    *hash = (int64_t)((tally->replica_hash + (is_sharded ? 0 : tally->frozen_hash)) >> 1);
    int64_t extremes[] = {*hash, -*hash};
    MPD_TRY(mpd_comm_reduce(engine->comm, what, extremes, 0, 2, error));
    *equal = extremes[0] == -extremes[1];
    return MPD_OK;
}

/* Frozen tensors have no master weights to be rebuilt from. */
static mpd_status check_frozen(mpd_engine *engine, mpd_error *error) {
    const mpd_tally *tally = &engine->pinned->tally;
    culprits wrong = {0};
    if (engine->plan.roles[MPD_ROLE_FROZEN].total > 0)
        MPD_TRY(find_culprits(engine, tally->frozen_hash != tally->published_hash, &wrong, error));
    engine->frozen_changed = wrong.count > 0;
    if (!engine->frozen_changed)
        return MPD_OK;
    return MPD_FAIL(error, MPD_FAILED,
                    "the frozen weights on rank %d (host %s)%s have changed since they were loaded; that "
                    "device's memory may be faulty, and a checkpoint saved since the previous comparison "
                    "(comm.verify_every) may hold the change",
                    wrong.rank, wrong.host, wrong.count > 1 ? " and on others" : "");
}

mpd_status mpd_engine_verify(mpd_engine *engine, const mpd_notices *notices, mpd_error *error) {
    int64_t before = 0, after = 0;
    bool equal = false;
    MPD_TRY(compare_replicas(engine, &before, &equal, error));
    MPD_TRY(check_frozen(engine, error));
    if (equal)
        return MPD_OK;
    /* The rebuilt replica tells who was wrong, even where two ranks leave no majority. */
    mpd_running_stats_share(engine);
    mpd_weights_rebuild(engine);
    MPD_TRY(compare_replicas(engine, &after, &equal, error));
    if (!equal)
        return MPD_FAIL(
            error, MPD_FAILED,
            "the ranks' weights differ even after being rebuilt from the master weights; check the "
            "memory and the network with `mpdist doctor`");
    culprits wrong;
    MPD_TRY(find_culprits(engine, before != after, &wrong, error));
    mpd_notice(
        notices,
        "warning: the weights on rank %d (host %s)%s differed from the master weights, and were rebuilt "
        "from them; that device's memory may be faulty",
        wrong.rank, wrong.host, wrong.count > 1 ? " and on others" : "");
    return MPD_OK;
}

bool mpd_engine_is_damaged(const mpd_engine *engine) {
    return engine->frozen_changed;
}
