/* Host memory: getting it, and knowing how much there is. */
#include "kernels/cpu/internal.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20 };

void *mpd_cpu_allocate(mpd_device *device, mpd_memory memory, int64_t bytes) {
    (void)device, (void)memory;
    /* No address space is this large, and sanitizers abort where malloc would only fail. */
    if (bytes < 0 || bytes > (int64_t)1 << 47)
        return NULL;
    const bool huge = bytes >= HUGE_PAGE;
    void *block = NULL;
    if (posix_memalign(&block, huge ? HUGE_PAGE : ALIGNMENT, (size_t)mpd_max(bytes, 1)) != 0)
        return NULL;
    if (huge)
        (void)madvise(block, (size_t)(bytes / HUGE_PAGE * HUGE_PAGE), MADV_HUGEPAGE);
    return block;
}

int64_t mpd_cpu_read_number(const char *path, const char *key, int64_t otherwise) {
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    char line[256];
    int64_t number = otherwise;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        char *end = NULL;
        const int64_t parsed = strtoll(line + strlen(key), &end, 10);
        if (end != line + strlen(key))
            number = parsed;
        break;
    }
    (void)fclose(file);
    return number;
}

/* The names that one version of control groups uses. */
typedef struct {
    const char *marker; /* what comes before the group in /proc/self/cgroup */
    const char *mount, *limit, *usage, *active_cache, *inactive_cache;
} cgroup_version;

static const cgroup_version cgroup_versions[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "},
};

static int64_t group_number(const cgroup_version *version, const char *group, const char *file,
                            const char *key, int64_t otherwise) {
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s%s/%s", version->mount, group, file);
    return length < (int)sizeof path ? mpd_cpu_read_number(path, key, otherwise) : otherwise;
}

/* The least room in a group and those above it, which it cuts `group` down to. Cached files give way. */
static int64_t room_in_group(const cgroup_version *version, char *group) {
    int64_t room = INT64_MAX;
    for (;;) {
        const int64_t used = group_number(version, group, version->usage, "", 0) -
                             group_number(version, group, "memory.stat", version->active_cache, 0) -
                             group_number(version, group, "memory.stat", version->inactive_cache, 0);
        room = mpd_min(room, group_number(version, group, version->limit, "", INT64_MAX) - mpd_max(used, 0));
        char *slash = strrchr(group, '/');
        if (!slash)
            return room;
        *slash = '\0';
    }
}

static int64_t room_in_groups(void) {
    int64_t room = INT64_MAX;
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return room;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        for (int i = 0; i < MPD_COUNT_OF(cgroup_versions); i++) {
            const cgroup_version *version = &cgroup_versions[i];
            char *marker = strstr(line, version->marker);
            if (marker)
                room = mpd_min(room, room_in_group(version, marker + strlen(version->marker)));
        }
    }
    (void)fclose(file);
    return room;
}

static int64_t status_bytes(const char *key) {
    return 1024 * mpd_cpu_read_number("/proc/self/status", key, 0);
}

static int64_t room_under(struct rlimit limit, const char *used_key) {
    return limit.rlim_cur > INT64_MAX ? INT64_MAX : (int64_t)limit.rlim_cur - status_bytes(used_key);
}

static int64_t room_in_process(void) {
    struct rlimit addresses, data;
    if (getrlimit(RLIMIT_AS, &addresses) != 0 || getrlimit(RLIMIT_DATA, &data) != 0)
        return INT64_MAX;
    return mpd_min(room_under(addresses, "VmSize:"), room_under(data, "VmData:"));
}

int64_t mpd_host_available_bytes(void) {
    const char *given = getenv("MPDIST_HOST_MEMORY_GB");
    const double gigabytes = given ? strtod(given, NULL) : 0;
    if (gigabytes > 0 && gigabytes < 1e9)
        return (int64_t)(1e9 * gigabytes);
    const int64_t installed_kib = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / 1024);
    const int64_t host = 1024 * mpd_cpu_read_number("/proc/meminfo", "MemAvailable:", installed_kib);
    return mpd_max(0, mpd_min(mpd_min(host, room_in_process()), room_in_groups()));
}

int64_t mpd_cpu_available_bytes(mpd_device *device) {
    (void)device;
    return mpd_host_available_bytes();
}

/* Not getrusage, whose peak includes that of the program which started this one. */
int64_t mpd_cpu_peak_bytes(mpd_device *device) {
    (void)device;
    return status_bytes("VmHWM:");
}
