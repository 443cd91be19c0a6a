#include "comm/nccl/module.h"

#include <assert.h>
#include <nccl.h>
#include <stdlib.h>

#if NCCL_VERSION_CODE < 21400
#error "mpdist needs NCCL 2.14 or later, whose calls need not block"
#endif
static_assert(sizeof(mpd_nccl_id) == sizeof(ncclUniqueId), "the id travels as plain bytes");

struct mpd_nccl {
    ncclComm_t comm;
    int rank, ranks;
};

static bool went_well(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

static mpd_status judge(ncclResult_t result, mpd_error *error) {
    if (went_well(result))
        return MPD_OK;
    const char *detail = ncclGetLastError(NULL);
    if (detail && *detail)
        return MPD_FAIL(error, MPD_FAILED, "NCCL reports %s: %s", ncclGetErrorString(result), detail);
    return MPD_FAIL(error, MPD_FAILED, "NCCL reports %s", ncclGetErrorString(result));
}

static mpd_status make_id(mpd_nccl_id *id, mpd_error *error) {
    ncclUniqueId made;
    MPD_TRY(judge(ncclGetUniqueId(&made), error));
    memcpy(id, &made, sizeof made);
    return MPD_OK;
}

static mpd_status connect_ranks(const mpd_nccl_id *id, int rank, int ranks, mpd_nccl **nccl,
                                mpd_error *error) {
    mpd_nccl *made = malloc(sizeof *made);
    *nccl = made;
    if (!made)
        return MPD_OUT_OF_MEMORY(error);
    *made = (mpd_nccl){.rank = rank, .ranks = ranks};
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0; /* only such a communicator can be given a deadline, and aborted safely */
    return judge(ncclCommInitRankConfig(&made->comm, ranks, unique, rank, &config), error);
}

static ncclDataType_t type_of(mpd_dtype dtype) {
    static const ncclDataType_t types[] = {
        [MPD_FP16] = ncclFloat16, [MPD_BF16] = ncclBfloat16, [MPD_FP32] = ncclFloat32};
    return types[dtype];
}

static void *part_of(const mpd_collective *collective, void *buffer, int rank) {
    return mpd_element(buffer, collective->dtype, rank * collective->part_count);
}

/* ncclAlltoAll is recent, and would have every rank send. */
static ncclResult_t all_to_all(const mpd_nccl *nccl, const mpd_collective *collective, cudaStream_t stream) {
    const size_t count = (size_t)collective->part_count;
    const ncclDataType_t type = type_of(collective->dtype);
    ncclResult_t result = ncclGroupStart();
    if (!went_well(result))
        return result;
    for (int peer = 0; peer < nccl->ranks && went_well(result); peer++) {
        if (nccl->rank < collective->senders)
            result =
                ncclSend(part_of(collective, collective->data, peer), count, type, peer, nccl->comm, stream);
        if (peer < collective->senders && went_well(result))
            result = ncclRecv(part_of(collective, collective->received, peer), count, type, peer, nccl->comm,
                              stream);
    }
    const ncclResult_t ended = ncclGroupEnd();
    return went_well(result) ? ended : result;
}

static mpd_status post(mpd_nccl *nccl, const mpd_collective *collective, void *stream, mpd_error *error) {
    const size_t count = (size_t)collective->part_count;
    const ncclDataType_t type = type_of(collective->dtype);
    void *all = collective->data;
    void *mine = part_of(collective, all, nccl->rank);
    switch (collective->kind) {
    case MPD_ALL_REDUCE:
        return judge(ncclAllReduce(all, all, count * (size_t)nccl->ranks, type, ncclSum, nccl->comm, stream),
                     error);
    case MPD_REDUCE_SCATTER:
        return judge(ncclReduceScatter(all, mine, count, type, ncclSum, nccl->comm, stream), error);
    case MPD_ALL_GATHER:
        return judge(ncclAllGather(mine, all, count, type, nccl->comm, stream), error);
    default:
        return judge(all_to_all(nccl, collective, stream), error);
    }
}

static mpd_status check(mpd_nccl *nccl, bool *busy, mpd_error *error) {
    ncclResult_t state = ncclSuccess;
    MPD_TRY(judge(ncclCommGetAsyncError(nccl->comm, &state), error));
    *busy = state == ncclInProgress;
    return judge(state, error);
}

static mpd_status finalize(mpd_nccl *nccl, mpd_error *error) {
    return judge(ncclCommFinalize(nccl->comm), error);
}

static void end(mpd_nccl *nccl, bool finalized) {
    if (finalized)
        ncclCommDestroy(nccl->comm);
    else if (nccl->comm)
        ncclCommAbort(nccl->comm);
    free(nccl);
}

static int version(void) {
    int code = 0;
    ncclGetVersion(&code);
    return code;
}

__attribute__((visibility("default"))) const mpd_nccl_table mpd_nccl_module = {
    .make_id = make_id,
    .connect = connect_ranks,
    .post = post,
    .check = check,
    .finalize = finalize,
    .end = end,
    .version = version,
};
