#include "comm/topology.h"
#include "tests/harness.h"

#include <stdio.h>
#include <stdlib.h>

static mpd_host_info host_info(const char *host, const char *machine, size_t core) {
    mpd_host_info made = {0};
    snprintf(made.host, sizeof made.host, "%s", host);
    snprintf(made.boot, sizeof made.boot, "%s", machine);
    CPU_SET(core, &made.cores);
    return made;
}

static mpd_topology place_of(int rank, const mpd_host_info *host_infos, int ranks) {
    mpd_topology topology = {.rank = rank, .ranks = ranks};
    mpd_topology_complete(&topology, host_infos);
    return topology;
}

static void numbers_ranks_within_interleaved_hosts(void) {
    const mpd_host_info host_infos[] = {host_info("a", "1", 0), host_info("b", "2", 0),
                                        host_info("a", "1", 1), host_info("a", "3", 0)};
    const mpd_topology topology = place_of(2, host_infos, MPD_COUNT_OF(host_infos));
    CU_ASSERT(topology.hosts == 3 && topology.local_rank == 1 && topology.local_ranks == 2 &&
              topology.cores == 1);
    CU_ASSERT_STRING_EQUAL(topology.host, "a");
}

static void sees_that_containers_share_a_core(void) {
    const mpd_host_info host_infos[] = {host_info("a", "1", 0), host_info("b", "1", 0)};
    const mpd_topology topology = place_of(0, host_infos, MPD_COUNT_OF(host_infos));
    CU_ASSERT(topology.hosts == 2 && topology.crowded && topology.cores == 1);
}

static void notices_separate_one_rank_jobs(void) {
    mpd_error error;
    clearenv();
    setenv("SLURM_NTASKS", "4", 1);
    REQUIRE_OK(mpd_launcher_check_alone(&error), &error); /* a batch script */
    setenv("SLURM_STEP_ID", "0", 1);
    ASSERT_FAILS(mpd_launcher_check_alone(&error), &error, MPD_BAD_INPUT, "4 separate one-rank jobs");
    clearenv();
    setenv("PMI_SIZE", "3", 1); /* MPICH's mpirun */
    ASSERT_FAILS(mpd_launcher_check_alone(&error), &error, MPD_BAD_INPUT, "3 separate one-rank jobs");
}

int main(void) {
    const test_case cases[] = {TEST(numbers_ranks_within_interleaved_hosts),
                               TEST(sees_that_containers_share_a_core), TEST(notices_separate_one_rank_jobs)};
    return test_run("topology", cases, MPD_COUNT_OF(cases));
}
