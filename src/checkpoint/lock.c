#include "src/checkpoint/lock.h"

#include "comm/thread.h"
#include "src/base/files.h"
#include "src/checkpoint/run_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Long enough for a launcher to end the ranks of a failed job, or a file server's cache to catch up. */
static const double PATIENCE_SECONDS = 5;

static bool pause_unless_past(double deadline, mpd_comm *comm) {
    mpd_comm_keep_alive(comm);
    mpd_sleep(0.02);
    return mpd_clock_seconds() < deadline;
}

static mpd_status lock_folder(const char *run_dir, mpd_comm *comm, const mpd_notices *notices, mpd_lock *lock,
                              mpd_error *error) {
    if (mpd_folder_make(run_dir, error) != MPD_OK) {
        mpd_error_prefix(error, "run.dir: ");
        return MPD_BAD_INPUT;
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" MPD_LOCK_FILE, run_dir);
    lock->descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock->descriptor < 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "run.dir: cannot write in %s: %s", run_dir, strerror(errno));
    const double deadline = mpd_clock_seconds() + PATIENCE_SECONDS;
    while (flock(lock->descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK && errno != EINTR) {
            mpd_notice(notices,
                       "warning: cannot lock %s (%s), so nothing keeps a second job out of this folder", path,
                       strerror(errno));
            break;
        }
        if (!pause_unless_past(deadline, comm))
            return MPD_FAIL(
                error, MPD_BAD_INPUT,
                "another job is using %s; wait for it, stop it (touch %s/STOP), or choose another "
                "run.dir",
                run_dir, run_dir);
    }
    return MPD_OK;
}

static mpd_status find_probe(const char *probe, const char *run_dir, mpd_comm *comm, mpd_error *error) {
    const double deadline = mpd_clock_seconds() + PATIENCE_SECONDS;
    while (!mpd_path_exists(probe))
        if (!pause_unless_past(deadline, comm))
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "%s on %s is not the folder that rank 0 sees; run.dir must be on a file system "
                            "that all hosts share",
                            run_dir, mpd_comm_topology(comm)->host);
    return MPD_OK;
}

static mpd_status check_shared(const char *run_dir, mpd_comm *comm, uint64_t job, mpd_error *error) {
    const char *what = "checking that run.dir is shared";
    const bool leads = mpd_comm_topology(comm)->rank == 0;
    char probe[PATH_MAX];
    snprintf(probe, sizeof probe, "%s/" MPD_PROBE_PREFIX "%016" PRIx64, run_dir, job);
    mpd_status status =
        mpd_comm_agree(comm, what, leads ? mpd_file_replace(probe, "", 0, error) : MPD_OK, error);
    if (status == MPD_OK)
        status = mpd_comm_agree(comm, what, find_probe(probe, run_dir, comm, error), error);
    if (leads)
        unlink(probe);
    return status;
}

mpd_status mpd_lock_take(const char *run_dir, mpd_comm *comm, const mpd_notices *notices, mpd_lock *lock,
                         mpd_error *error) {
    const char *what = "locking run.dir";
    const mpd_topology *place = mpd_comm_topology(comm);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *lock = (mpd_lock){-1, (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec};
    const mpd_status status = place->rank == 0 ? lock_folder(run_dir, comm, notices, lock, error) : MPD_OK;
    MPD_TRY(mpd_comm_agree(comm, what, status, error));
    MPD_TRY(mpd_comm_broadcast(comm, what, 0, &lock->job, sizeof lock->job, error));
    return place->hosts > 1 ? check_shared(run_dir, comm, lock->job, error) : MPD_OK;
}

/* A file server that does not answer is no reason to give the folder up. */
bool mpd_lock_is_held(const mpd_lock *lock, const char *run_dir) {
    struct stat own, there;
    if (lock->descriptor < 0)
        return true;
    if (fstat(lock->descriptor, &own) != 0 || stat(mpd_path_join(run_dir, MPD_LOCK_FILE).text, &there) != 0)
        return errno != ENOENT && errno != ENOTDIR && errno != ESTALE;
    return own.st_dev == there.st_dev && own.st_ino == there.st_ino;
}

void mpd_lock_release(mpd_lock *lock) {
    if (lock->descriptor >= 0)
        close(lock->descriptor);
    lock->descriptor = -1;
}
