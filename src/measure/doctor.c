#include "src/measure/doctor.h"

#include "kernels/check/check.h"
#include "src/measure/links.h"
#include "src/runtime/machine.h"
#include "src/runtime/software.h"

#include <stdlib.h>

enum { TIMED_REPEATS = 5 };

typedef struct {
    mpd_topology place;
    char device[sizeof((mpd_device *)0)->name];
    int threads;
    int64_t available_bytes;
} rank_info;

static mpd_status add(json_t *report, json_t *fields, mpd_error *error) {
    return json_object_update_new(report, fields) == 0 ? MPD_OK : MPD_OUT_OF_MEMORY(error);
}

static mpd_status list_ranks(const rank_info *infos, int ranks, json_t *report, mpd_error *error) {
    MPD_TRY(add(report, json_pack("{s:[]}", "devices"), error));
    for (const rank_info *at = infos; at < infos + ranks; at++)
        if (json_array_append_new(json_object_get(report, "devices"),
                                  json_pack("{s:i, s:s, s:s, s:i, s:i, s:i, s:I}", "rank", at->place.rank,
                                            "host", at->place.host, "device", at->device, "threads",
                                            at->threads, "cores", at->place.cores, "idle_cores",
                                            at->place.idle_cores, "available_bytes",
                                            (json_int_t)at->available_bytes)) != 0)
            return MPD_OUT_OF_MEMORY(error);
    return MPD_OK;
}

static mpd_status describe_ranks(mpd_comm *comm, mpd_device *device, json_t *report, mpd_error *error) {
    const char *what = "listing the devices";
    const mpd_topology *place = mpd_comm_topology(comm);
    bool oversubscribed = false;
    MPD_TRY(mpd_machine_is_oversubscribed(comm, device, &oversubscribed, error));
    rank_info own = {*place, "", device->threads, device->backend->available_bytes(device)};
    memcpy(own.device, device->name, sizeof own.device);
    rank_info *infos = calloc((size_t)place->ranks, sizeof *infos);
    mpd_status status =
        add(report,
            json_pack("{s:i, s:i, s:b, s:o}", "ranks", place->ranks, "hosts", place->hosts, "oversubscribed",
                      oversubscribed, "software", mpd_software_json(device, device->kind == MPD_DEVICE_CUDA)),
            error);
    status = mpd_comm_agree(comm, what, infos ? status : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK)
        status = mpd_comm_gather_all(comm, what, &own, infos, sizeof own, error);
    if (status == MPD_OK && infos)
        status = mpd_comm_agree(comm, what, list_ranks(infos, place->ranks, report, error), error);
    free(infos);
    return status;
}

/* A GPU is held against the CPU, and the CPU's vector instructions against its plain ones. */
static mpd_status check_kernels(mpd_comm *comm, mpd_device *device, bool thorough, json_t *report,
                                mpd_error *error) {
    const mpd_device_options plain = {.kind = MPD_DEVICE_CPU,
                                      .threads = 1,
                                      .instruction_set = device->kind == MPD_DEVICE_CPU ? "portable" : NULL};
    mpd_device *reference = NULL;
    mpd_status status = mpd_device_open(&plain, &reference, error);
    int checked = 0;
    for (int i = 0; status == MPD_OK && mpd_check_case_at(i); i++) {
        const mpd_check_case *row = mpd_check_case_at(i);
        for (mpd_dtype dtype = MPD_FP16;
             dtype <= MPD_FP32 && status == MPD_OK && (thorough || !mpd_check_is_heavy(row)); dtype++) {
            status = mpd_check_run(row, dtype, MPD_CHECK_PEERS, device, reference, error);
            checked++;
        }
        mpd_comm_keep_alive(comm);
    }
    mpd_machine_close(reference);
    return status == MPD_OK ? add(report, json_pack("{s:i}", "kernel_cases", checked), error) : status;
}

static mpd_status time_kernels(mpd_comm *comm, mpd_device *device, mpd_dtype dtype, json_t *report,
                               mpd_error *error) {
    MPD_TRY(add(report, json_pack("{s:{}}", "kernel_seconds"), error));
    for (int i = 0; mpd_check_timed_case_at(i); i++) {
        double seconds = 0;
        char name[MPD_CHECK_NAME_BYTES];
        mpd_check_name(mpd_check_timed_case_at(i), dtype, name);
        MPD_TRY(mpd_check_time(mpd_check_timed_case_at(i), dtype, device, TIMED_REPEATS, &seconds, error));
        MPD_TRY(add(json_object_get(report, "kernel_seconds"), json_pack("{s:f}", name, seconds), error));
        mpd_comm_keep_alive(comm);
    }
    return MPD_OK;
}

/* Sizes double until a product takes long enough to show the device's rate. */
static mpd_status time_product(mpd_device *device, mpd_dtype dtype, json_t *report, mpd_error *error) {
    int first = 0;
    while (strcmp(mpd_check_timed_case_at(first)->kernel, "matmul") != 0)
        first++;
    mpd_check_case row = *mpd_check_timed_case_at(first);
    double seconds = 0, flops = 0;
    for (int64_t size = 128; size <= 4096 && seconds < 2e-3; size *= 2) {
        row.sizes[0] = row.sizes[1] = row.sizes[2] = size;
        flops = 2 * pow((double)size, 3);
        MPD_TRY(mpd_check_time(&row, dtype, device, TIMED_REPEATS, &seconds, error));
    }
    return add(report, json_pack("{s:f}", "product_flops_per_second", flops / fmax(seconds, 1e-9)), error);
}

static mpd_status examine(const mpd_config *config, mpd_doctor_options options, mpd_comm *comm,
                          mpd_device *device, json_t *report, mpd_error *error) {
    const mpd_dtype dtype = config->precision.dtype;
    if (device->backend->use_fast_paths) /* a wrong kernel is to show here, not to be replaced */
        device->backend->use_fast_paths(device, UINT32_MAX);
    MPD_TRY(describe_ranks(comm, device, report, error));
    MPD_TRY(mpd_comm_agree(comm, "checking the kernels",
                           check_kernels(comm, device, options.thorough, report, error), error));
    MPD_TRY(mpd_comm_agree(comm, "timing a product", time_product(device, dtype, report, error), error));
    if (options.time_kernels)
        MPD_TRY(mpd_comm_agree(comm, "timing the kernels", time_kernels(comm, device, dtype, report, error),
                               error));
    return mpd_links_measure(comm, device, config->comm.backend, report, error);
}

mpd_status mpd_doctor(const mpd_config *config, mpd_doctor_options options, mpd_comm *comm,
                      const mpd_notices *notices, json_t *report, mpd_error *error) {
    mpd_device *device = NULL;
    mpd_status status = mpd_machine_open(config, comm, notices, &device, error);
    if (status == MPD_OK)
        status = examine(config, options, comm, device, report, error);
    if (!mpd_comm_is_broken(comm))
        mpd_machine_close(device);
    return status;
}
