#include "src/measure/doctor.h"
#include "src/cli/print.h"
#include "src/report/metrics_log.h"
#include "src/runtime/software.h"

static void print_line(void *unused, const char *line) {
    (void)unused;
    puts(line);
}

static void print_report(json_t *report) {
    size_t index;
    const char *name;
    json_t *item;
    json_array_foreach(json_object_get(report, "devices"), index, item) {
        printf("rank %-4zu %s: %s; %s, %s free\n", index, mpd_result_text(item, "host"),
               mpd_result_text(item, "device"), mpd_phrase_of(mpd_result_count(item, "cores"), "core").text,
               mpd_result_bytes(item, "available_bytes").text);
    }
    mpd_software_describe(json_object_get(report, "software"), 10, &(mpd_notices){print_line, NULL});
    if (mpd_result_is(report, "oversubscribed"))
        puts("binding   ranks share cores or GPUs, which is fine for debugging, but slow");
    if (json_object_get(report, "product_flops_per_second"))
        printf("kernels   %.0f cases agree with the reference on every rank; a matrix product runs at "
               "%sFLOP/s\n",
               mpd_event_number(report, "kernel_cases"),
               mpd_phrase_amount(mpd_event_number(report, "product_flops_per_second")).text);
    json_object_foreach(json_object_get(report, "kernel_seconds"), name, item) {
        printf("  %10s  %s\n", mpd_phrase_seconds(json_number_value(item)).text, name);
    }
    if (json_object_size(json_object_get(report, "collectives")) > 0)
        printf("%-17s %10s %14s\n", mpd_result_text(report, "transport"), "latency", "sent by a rank");
    json_object_foreach(json_object_get(report, "collectives"), name, item) {
        const double rate = mpd_event_number(item, "bytes_per_second");
        printf("  %-15s %10s %12s%s\n", name, mpd_result_seconds(item, "latency_seconds").text,
               isnan(rate) ? "" : mpd_phrase_bytes((int64_t)rate).text, isnan(rate) ? "" : "/s");
    }
    if (mpd_result_is(report, "ok"))
        puts("All checks passed.");
}

static mpd_status run(mpd_invocation *call, mpd_error *error) {
    bool json = false;
    mpd_doctor_options options = {0};
    const mpd_flag flags[] = {{"--json", .on = &json},
                              {"--all", .on = &options.thorough},
                              {"--times", .on = &options.time_kernels}};
    MPD_TRY(mpd_arguments_parse(call, flags, MPD_COUNT_OF(flags), 0, INT32_MAX, error));
    mpd_config config = {0};
    json_t *report = json_object();
    mpd_status status = mpd_arguments_load_settings(call, &config, error);
    status =
        mpd_comm_agree(call->comm, "reading the settings", report ? status : MPD_OUT_OF_MEMORY(error), error);
    if (status == MPD_OK) {
        mpd_comm_set_timeout(call->comm, config.run.timeout);
        status = mpd_doctor(&config, options, call->comm, &call->notices, report, error);
        json_object_set_new(report, "ok", json_boolean(status == MPD_OK));
        if (mpd_print_result(call, report, json ? NULL : print_report, error) != MPD_OK)
            status = MPD_FAILED;
    }
    json_decref(report);
    mpd_config_destroy(&config);
    return status;
}

const mpd_command mpd_doctor_command = {
    .name = "doctor",
    .usage = "[--all] [--times] [--json] [section.key=value...]",
    .summary = "Checks devices, kernels, collectives and binding",
    .help = "\nRun it as you would a job. It takes settings such as run.device=cuda and comm.backend=mpi.\n\n"
            "  --all     also check the kernels at large sizes\n"
            "  --times   time each kernel at the shapes of GPT-2 124M\n"
            "  --json    print one JSON object, which `mpdist plan --doctor` takes\n",
    .collective = true,
    .run = run,
};
