/* Where a rank runs: who launched it, which ranks are its neighbours, and which cores are its share. */
#ifndef MPD_TOPOLOGY_H
#define MPD_TOPOLOGY_H

#include "comm/comm.h"

#include <sched.h>

/* What each rank tells all others at start-up. */
typedef struct {
    char host[sizeof((mpd_topology){0}).host];
    char boot[40]; /* the running kernel's id: containers differ in host name, yet share their cores */
    cpu_set_t cores;
} mpd_host_info;

void mpd_host_info_read(mpd_host_info *info);

/* Fills in the rest from topology->rank, topology->ranks and every rank's host info. */
void mpd_topology_complete(mpd_topology *topology, const mpd_host_info *host_infos);

/* Whether a launcher may have started other ranks, which MPI can then reach. */
bool mpd_launcher_offers_peers(void);

/* Refuses a job of one rank that its launcher meant to be larger. */
mpd_status mpd_launcher_check_alone(mpd_error *error);

#endif
