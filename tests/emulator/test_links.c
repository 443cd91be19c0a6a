/* What `mpdist doctor` does with NCCL. The whole command also times kernels at real sizes. */
#include "src/measure/links.h"
#include "tests/harness.h"

static mpd_comm *comm;
static mpd_device *device;
static mpd_error error;

static void every_collective_is_checked_and_timed(void) {
    json_t *report = json_object();
    REQUIRE_OK(mpd_links_measure(comm, device, MPD_TRANSPORT_AUTO, report, &error), &error);
    CU_ASSERT_STRING_EQUAL(json_string_value(json_object_get(report, "transport")), "NCCL");
    const json_t *collectives = json_object_get(report, "collectives");
    for (mpd_collective_kind kind = MPD_ALL_REDUCE; kind <= MPD_ALL_TO_ALL; kind++) {
        const json_t *figures = json_object_get(collectives, mpd_link_name(kind));
        CU_ASSERT(json_number_value(json_object_get(figures, "bytes_per_second")) > 0);
    }
    json_decref(report);
}

int main(void) {
    REQUIRE_OK(mpd_comm_start(&(mpd_notices){0}, &comm, &error), &error);
    const mpd_device_options options = {MPD_DEVICE_CUDA, 1, mpd_comm_topology(comm)->rank, NULL};
    REQUIRE_OK(mpd_device_open(&options, &device, &error), &error);
    const test_case cases[] = {TEST(every_collective_is_checked_and_timed)};
    const int code = test_run("links", cases, MPD_COUNT_OF(cases));
    device->backend->close(device);
    mpd_comm_finish(comm);
    return code;
}
