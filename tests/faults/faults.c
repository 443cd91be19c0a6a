/* Preloaded into mpdist, this makes one call fail on one rank.
 *
 *     FAULT_KIND    allocation, own-allocation (asked for by the program itself, not by a library), or disk
 *     FAULT_AT      the call that fails, from 1; 0 for none
 *     FAULT_RANK
 *     FAULT_COUNT   a file that gets the number of such calls at the end
 *     FAULT_FIRED   a file that is made when the call fails */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

static enum { NONE, ALLOCATION, OWN_ALLOCATION, DISK } kind;
static long failing_call;
static const char *fired_path;
static atomic_long calls;
static uintptr_t code_start, code_end; /* of the program itself */

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

/* The first object that dl_iterate_phdr visits is the program. */
static int find_code(struct dl_phdr_info *object, size_t bytes, void *unused) {
    (void)bytes, (void)unused;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_LOAD && object->dlpi_phdr[i].p_flags & PF_X) {
            code_start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            code_end = code_start + object->dlpi_phdr[i].p_memsz;
        }
    return 1;
}

__attribute__((constructor)) static void arm(void) {
    const char *name = getenv("FAULT_KIND");
    if (!name || strcmp(program_invocation_short_name, "mpdist") != 0 ||
        number_in("OMPI_COMM_WORLD_RANK") != number_in("FAULT_RANK"))
        return;
    dl_iterate_phdr(find_code, NULL);
    failing_call = number_in("FAULT_AT");
    fired_path = getenv("FAULT_FIRED");
    kind = strcmp(name, "allocation") == 0 ? ALLOCATION : OWN_ALLOCATION;
    kind = strcmp(name, "disk") == 0 ? DISK : kind;
}

__attribute__((destructor)) static void report(void) {
    const long count = calls;
    const bool was_armed = kind != NONE;
    kind = NONE;
    FILE *file = was_armed && getenv("FAULT_COUNT") ? fopen(getenv("FAULT_COUNT"), "we") : NULL;
    if (file) {
        fprintf(file, "%ld\n", count);
        fclose(file);
    }
}

static bool is_chosen(bool counts, int cause) {
    if (!counts || ++calls != failing_call)
        return false;
    if (fired_path) /* at once, since the process may not reach its destructors */
        close(open(fired_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    errno = cause;
    return true;
}

static bool is_own(const void *caller) {
    return (uintptr_t)caller >= code_start && (uintptr_t)caller < code_end;
}

#define ALLOCATION_FAILS                                                                                     \
    is_chosen(kind == ALLOCATION || (kind == OWN_ALLOCATION && is_own(__builtin_return_address(0))), ENOMEM)
#define DISK_FAILS is_chosen(kind == DISK && is_own(__builtin_return_address(0)), EIO)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *malloc(size_t bytes) {
    return ALLOCATION_FAILS ? NULL : __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) {
    return ALLOCATION_FAILS ? NULL : __libc_calloc(count, bytes);
}

void *realloc(void *block, size_t bytes) {
    return ALLOCATION_FAILS ? NULL : __libc_realloc(block, bytes);
}

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    *block = ALLOCATION_FAILS ? NULL : __libc_memalign(alignment, bytes);
    return *block ? 0 : ENOMEM;
}

ssize_t write(int descriptor, const void *data, size_t bytes) {
    return DISK_FAILS ? -1 : syscall(SYS_write, descriptor, data, bytes);
}

int fsync(int descriptor) {
    return DISK_FAILS ? -1 : (int)syscall(SYS_fsync, descriptor);
}

int fdatasync(int descriptor) {
    return DISK_FAILS ? -1 : (int)syscall(SYS_fdatasync, descriptor);
}

int rename(const char *from, const char *to) {
    return DISK_FAILS ? -1 : renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
