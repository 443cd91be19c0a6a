/* Keeping the cache within its bound. What cannot be removed stays, and the job goes on. */
#include "src/config/numbers.h"
#include "src/data/files/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { KEY_DIGITS = 16, USUAL_GIGABYTES = 20 };
/* An empty file may be one whose writer is about to lock it. */
enum { SECONDS_TO_LOCK = 60 };

typedef struct {
    const char *name;
    struct stat info;
} candidate;

/* The folder may be one that the user shares with other things. */
static int is_ours(const struct dirent *entry) {
    const char *name = entry->d_name + (entry->d_name[0] == '.');
    return strspn(name, "0123456789abcdef") == KEY_DIGITS && name[KEY_DIGITS] == '.' &&
           !mpd_path_ends_with(name, MPD_CHECKSUM_ENDING);
}

static int used_first(const void *a, const void *b) {
    const struct timespec first = ((const candidate *)a)->info.st_atim,
                          second = ((const candidate *)b)->info.st_atim;
    if (first.tv_sec != second.tv_sec)
        return first.tv_sec < second.tv_sec ? -1 : 1;
    return (first.tv_nsec > second.tv_nsec) - (first.tv_nsec < second.tv_nsec);
}

static bool remove_unless_locked(const char *folder, const char *name) {
    const mpd_path path = mpd_path_join(folder, name);
    const int descriptor = open(path.text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (descriptor < 0)
        return false;
    const bool is_gone = flock(descriptor, LOCK_EX | LOCK_NB) == 0 && unlink(path.text) == 0;
    close(descriptor);
    if (is_gone)
        unlink(mpd_cache_checksum_path(&path).text);
    return is_gone;
}

static double bound_bytes(void) {
    const char *given = getenv("MPDIST_CACHE_GB");
    double gigabytes;
    mpd_error unused;
    return 1e9 *
           (given && mpd_number_parse(given, &gigabytes, &unused) == MPD_OK ? gigabytes : USUAL_GIGABYTES);
}

static void prune(const char *folder, struct dirent **entries, int count, candidate *whole) {
    double bytes = 0;
    int listed = 0;
    for (int i = 0; i < count; i++) {
        candidate next = {.name = entries[i]->d_name};
        if (lstat(mpd_path_join(folder, next.name).text, &next.info) != 0)
            continue;
        if (!mpd_path_ends_with(next.name, ".part")) {
            whole[listed++] = next;
            bytes += (double)next.info.st_size;
        } else if (next.info.st_size > 0 || time(NULL) > next.info.st_mtime + SECONDS_TO_LOCK) {
            remove_unless_locked(folder, next.name);
        }
    }
    qsort(whole, (size_t)listed, sizeof *whole, used_first);
    for (int i = 0; i < listed && bytes > bound_bytes(); i++)
        if (remove_unless_locked(folder, whole[i].name))
            bytes -= (double)whole[i].info.st_size;
}

void mpd_cache_prune(const mpd_cache_file *file) {
    mpd_path folder = file->path;
    *strrchr(folder.text, '/') = '\0';
    struct dirent **entries = NULL;
    const int count = scandir(folder.text, &entries, is_ours, NULL);
    candidate *whole = count > 0 ? calloc((size_t)count, sizeof *whole) : NULL;
    if (whole)
        prune(folder.text, entries, count, whole);
    free(whole);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
}
