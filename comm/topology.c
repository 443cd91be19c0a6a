#include "comm/topology.h"

#include "kernels/cpu/cpu.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static long variable_number(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, NULL, 10) : otherwise;
}

bool mpd_launcher_offers_peers(void) {
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return variable_number("OMPI_COMM_WORLD_SIZE", 1) > 1;
    return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_FD") || getenv("ALPS_APP_PE");
}

/* A batch script and an interactive shell see SLURM_NTASKS too, but are one process by design. */
static long slurm_tasks(void) {
    const long step = variable_number("SLURM_STEP_ID", -1);
    const bool from_srun = step >= 0 && step < INT_MAX && !getenv("SLURM_PTY_PORT");
    return from_srun || variable_number("SLURM_PROCID", 0) > 0 ? variable_number("SLURM_NTASKS", 1) : 1;
}

mpd_status mpd_launcher_check_alone(mpd_error *error) {
    const long started = variable_number("OMPI_COMM_WORLD_SIZE", variable_number("PMI_SIZE", slurm_tasks()));
    if (started <= 1)
        return MPD_OK;
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "the launcher started %ld separate one-rank jobs instead of one job of %ld ranks; use "
                    "launch/run, the mpirun of the Open MPI that mpdist was built with, or srun --mpi=pmix",
                    started, started);
}

/* Leaves an empty line where there is no such file. */
static void read_line(const char *folder, const char *name, char *line, int bytes) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, bytes, file))
        line[0] = '\0';
    if (file)
        fclose(file);
}

/* In cores. Version 2 of control groups has both numbers in one file, version 1 in two. */
static double folder_quota(const char *folder) {
    char line[64];
    char *period = NULL;
    read_line(folder, "cpu.max", line, sizeof line);
    double quota = strtod(line, &period);
    if (!line[0]) {
        read_line(folder, "cpu.cfs_quota_us", line, sizeof line);
        quota = strtod(line, NULL);
        read_line(folder, "cpu.cfs_period_us", line, sizeof line);
    }
    return quota > 0 ? quota / strtod(period, NULL) : INFINITY;
}

/* The tightest quota of the group that a line of /proc/self/cgroup names, and of the groups above it. */
static double group_quota(char *line) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line)
        return INFINITY;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s%s", controllers, strsep(&line, "\n"));
    double quota = INFINITY;
    for (; strcmp(folder, "/sys/fs") != 0; *strrchr(folder, '/') = '\0')
        quota = fmin(quota, folder_quota(folder));
    return quota;
}

static double cpu_quota(void) {
    double quota = INFINITY;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return quota;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, groups))
        if (strstr(line, "::") || strstr(line, "cpu"))
            quota = fmin(quota, group_quota(line));
    fclose(groups);
    return quota;
}

void mpd_host_info_read(mpd_host_info *info) {
    memset(info, 0, sizeof *info);
    gethostname(info->host, sizeof info->host - 1);
    read_line("/proc/sys/kernel/random", "boot_id", info->boot, sizeof info->boot);
    mpd_cpu_allowed_cores(&info->cores);
}

/* The cores that this process could use unbound: the kernel trims a request for all to just those. */
static int permitted_cores(void) {
    cpu_set_t bound;
    cpu_set_t widest;
    memset(&widest, 0xff, sizeof widest);
    if (sched_getaffinity(0, sizeof bound, &bound) != 0 || sched_setaffinity(0, sizeof widest, &widest) != 0)
        return 0;
    sched_getaffinity(0, sizeof widest, &widest);
    sched_setaffinity(0, sizeof bound, &bound);
    return CPU_COUNT(&widest);
}

static bool same_host(const mpd_host_info *a, const mpd_host_info *b) {
    return strcmp(a->host, b->host) == 0 && strcmp(a->boot, b->boot) == 0;
}

static bool same_machine(const mpd_host_info *a, const mpd_host_info *b) {
    return a->boot[0] ? strcmp(a->boot, b->boot) == 0 : same_host(a, b);
}

static bool first_on_its_host(const mpd_host_info *host_infos, int rank) {
    for (int earlier = rank - 1; earlier >= 0; earlier--)
        if (same_host(&host_infos[earlier], &host_infos[rank]))
            return false;
    return true;
}

/* Each core is split evenly among the ranks that may run on it. */
static void share_cores(mpd_topology *topology, const mpd_host_info *host_infos) {
    const mpd_host_info *mine = &host_infos[topology->rank];
    int users[CPU_SETSIZE] = {0};
    for (int rank = 0; rank < topology->ranks; rank++)
        if (same_machine(mine, &host_infos[rank]))
            for (size_t core = 0; core < CPU_SETSIZE; core++)
                users[core] += CPU_ISSET(core, &host_infos[rank].cores) != 0;
    double share = 0;
    int used = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        used += users[core] > 0;
        if (CPU_ISSET(core, &mine->cores))
            share += 1.0 / users[core];
    }
    const double quota = cpu_quota();
    const int whole = (int)(fmin(share, quota / topology->local_ranks) + 1e-6);
    topology->crowded = whole < 1;
    topology->cores = (int)mpd_max(whole, 1);
    topology->idle_cores = (int)fmax(fmin(permitted_cores(), quota) - used, 0);
}

void mpd_topology_complete(mpd_topology *topology, const mpd_host_info *host_infos) {
    const mpd_host_info *mine = &host_infos[topology->rank];
    memcpy(topology->host, mine->host, sizeof topology->host);
    topology->hosts = topology->local_rank = topology->local_ranks = 0;
    for (int rank = 0; rank < topology->ranks; rank++) {
        const bool neighbour = same_host(mine, &host_infos[rank]);
        topology->hosts += first_on_its_host(host_infos, rank);
        topology->local_ranks += neighbour;
        topology->local_rank += neighbour && rank < topology->rank;
    }
    share_cores(topology, host_infos);
}
