/* Device and pinned memory. An allocation ends as near to an inaccessible stretch as its alignment allows:
 *
 *     | guard | slack | the bytes asked for | slack, under 256 bytes | guard |
 *
 * Device memory is itself inaccessible except while streams run. */
#include "tests/emulator/emulator.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

using namespace emulator;

namespace {

constexpr size_t GUARD_BYTES = 1 << 20;
constexpr size_t POISON_FILE_BYTES = 8 << 20;
constexpr size_t ALIGNMENT = 256;

struct Allocation {
    Space space;
    char *start;
    size_t bytes;
    char *pages;
    size_t page_bytes;
    int device;
};

std::map<const char *, Allocation> allocations; /* by the end of the second guard */
size_t device_bytes;
bool is_open;
struct sigaction earlier_action[NSIG];

size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

const Allocation *allocation_near(const void *address) {
    const auto next = allocations.upper_bound((const char *)address);
    return next != allocations.end() && address >= next->second.pages - GUARD_BYTES ? &next->second : nullptr;
}

int open_poison_file() {
    const int file = memfd_create("poison", MFD_CLOEXEC);
    void *bytes = MAP_FAILED;
    if (file >= 0 && ftruncate(file, POISON_FILE_BYTES) == 0)
        bytes = mmap(nullptr, POISON_FILE_BYTES, PROT_WRITE, MAP_SHARED, file, 0);
    EMULATOR_REQUIRE(bytes != MAP_FAILED, "the host is out of memory");
    memset(bytes, POISON, POISON_FILE_BYTES);
    munmap(bytes, POISON_FILE_BYTES);
    return file;
}

/* Private views of one poisoned file cost nothing until they are written. */
void map_poison(char *pages, size_t bytes, int protection) {
    static const int file = open_poison_file();
    for (size_t done = 0; done < bytes; done += POISON_FILE_BYTES)
        EMULATOR_REQUIRE(mmap(pages + done, std::min(bytes - done, POISON_FILE_BYTES), protection,
                              MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) != MAP_FAILED,
                         "the host is out of memory");
}

void *allocate(Space space, size_t bytes) {
    if (bytes == 0)
        return nullptr;
    report_crashes();
    const size_t page_bytes = round_up(bytes, (size_t)getpagesize());
    char *pages = map_guarded(page_bytes);
    map_poison(pages, page_bytes, space == Space::device ? PROT_NONE : PROT_READ | PROT_WRITE);
    char *start = pages + page_bytes - round_up(bytes, ALIGNMENT);
    ASAN_POISON_MEMORY_REGION(pages, (size_t)(start - pages));
    ASAN_POISON_MEMORY_REGION(start + bytes, round_up(bytes, ALIGNMENT) - bytes);
    allocations[pages + page_bytes + GUARD_BYTES] = {space, start,      bytes,
                                                     pages, page_bytes, current_device()};
    device_bytes += space == Space::device ? bytes : 0;
    if (settings().trace && settings().sketch && space == Space::device)
        fprintf(stderr, "emulator: the GPU holds %zu bytes\n", device_bytes);
    return start;
}

void release(Space space, void *start) {
    if (!start)
        return;
    const Allocation *found = allocation_near(start);
    EMULATOR_REQUIRE(found && found->start == start && found->space == space,
                     "freeing what the matching call did not allocate: %s", describe_address(start).c_str());
    const Allocation block = *found;
    finish_all_streams();
    allocations.erase(block.pages + block.page_bytes + GUARD_BYTES);
    device_bytes -= space == Space::device ? block.bytes : 0;
    ASAN_UNPOISON_MEMORY_REGION(block.pages, (size_t)(block.start - block.pages));
    ASAN_UNPOISON_MEMORY_REGION(block.start + block.bytes, round_up(block.bytes, ALIGNMENT) - block.bytes);
    munmap(block.pages - GUARD_BYTES, block.page_bytes + 2 * GUARD_BYTES);
}

__attribute__((no_sanitize("address"))) void require_untouched(const char *from, const char *to) {
    for (; from < to; from++)
        EMULATOR_REQUIRE((uint8_t)*from == POISON, "a kernel wrote to %s", describe_address(from).c_str());
}

void on_crash(int signal, siginfo_t *info, void * /*context*/) {
    const bool in_kernel = !running_thread().empty();
    if (in_kernel && (signal != SIGSEGV || info->si_code == SI_KERNEL))
        reject("a misaligned access, or a trap");
    if (in_kernel || (signal == SIGSEGV && allocation_near(info->si_addr)))
        reject("touched %s", describe_address(info->si_addr).c_str());
    sigaction(signal, &earlier_action[signal],
              nullptr); /* the instruction runs again, and that one reports */
}

void require_side(const void *start, size_t bytes, bool on_device, const char *what) {
    /* Pageable memory is legal, but then the copy blocks the host, which the product promises not to do. */
    require_range(on_device ? Space::device : Space::pinned, start, bytes, what);
}

size_t bytes_moved(size_t bytes) {
    return settings().sketch && bytes >= 1 << 20 ? 0 : bytes;
}

} // namespace

char *emulator::map_guarded(size_t bytes) {
    void *all =
        mmap(nullptr, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EMULATOR_REQUIRE(all != MAP_FAILED, "the host is out of address space");
    char *pages = (char *)all + GUARD_BYTES;
    EMULATOR_REQUIRE(mprotect(pages, bytes, PROT_READ | PROT_WRITE) == 0, "the host is out of memory");
    return pages;
}

void emulator::report_crashes() {
    static std::once_flag once;
    std::call_once(once, [] {
        struct sigaction action {};
        action.sa_sigaction = on_crash;
        action.sa_flags = SA_SIGINFO;
        for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGTRAP})
            sigaction(signal, &action, &earlier_action[signal]);
    });
}

Space emulator::space_of(const void *address) {
    const Allocation *near = allocation_near(address);
    return near ? near->space : Space::pageable;
}

std::string emulator::describe_address(const void *address) {
    const Allocation *near = allocation_near(address);
    if (!near && is_near_shared(address))
        return "an address outside its shared memory";
    if (!near)
        return address ? "an address in neither device nor pinned memory" : "a null pointer";
    return "byte " + std::to_string((const char *)address - near->start) + " of a " +
           (near->space == Space::device ? "device" : "pinned") + " allocation of " +
           std::to_string(near->bytes) + " bytes";
}

void emulator::require_range(Space space, const void *start, size_t bytes, const char *what) {
    const Allocation *near = allocation_near(start);
    const bool inside = near && near->space == space && start >= near->start && bytes <= near->bytes &&
                        start <= near->start + (near->bytes - bytes);
    EMULATOR_REQUIRE(inside || bytes == 0, "%s needs %zu bytes of %s memory, and starts at %s", what, bytes,
                     space == Space::device ? "device" : "pinned", describe_address(start).c_str());
}

void emulator::require_reachable(const void *address, const char *call) {
    const Allocation *near = allocation_near(address);
    if (near && near->space == Space::device)
        require_current(near->device, call, "memory");
}

void emulator::open_device_memory() {
    for (auto block = allocations.begin(); !is_open && block != allocations.end(); ++block)
        if (block->second.space == Space::device)
            mprotect(block->second.pages, block->second.page_bytes, PROT_READ | PROT_WRITE);
    is_open = true;
}

void emulator::close_device_memory() {
    for (const auto &[end, block] : allocations) {
        if (!is_open || block.space != Space::device)
            continue;
        require_untouched(block.start - std::min(ALIGNMENT, (size_t)(block.start - block.pages)),
                          block.start);
        require_untouched(block.start + block.bytes, block.pages + block.page_bytes);
        mprotect(block.pages, block.page_bytes, PROT_NONE);
    }
    is_open = false;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    EMULATOR_ENTER(cudaErrorMemoryAllocation);
    if (size > settings().memory_bytes - device_bytes)
        return remember(cudaErrorMemoryAllocation);
    *devPtr = allocate(Space::device, size);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    EMULATOR_ENTER(cudaErrorMemoryAllocation);
    if (!settings().sketch && size > (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize())
        return remember(cudaErrorMemoryAllocation);
    *ptr = allocate(Space::pinned, size);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned /*flags*/) {
    return cudaMallocHost(pHost, size);
}

cudaError_t cudaFree(void *devPtr) {
    EMULATOR_ENTER();
    release(Space::device, devPtr);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    EMULATOR_ENTER();
    release(Space::pinned, ptr);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    EMULATOR_ENTER();
    *total = settings().memory_bytes;
    *free = *total - device_bytes;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    EMULATOR_ENTER();
    EMULATOR_REQUIRE(kind != cudaMemcpyDefault, "cudaMemcpyDefault would hide a wrong direction");
    require_side(dst, count, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice,
                 "a copy's destination");
    require_side(src, count, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice,
                 "a copy's source");
    EMULATOR_REQUIRE((char *)dst + count <= src || (const char *)src + count <= dst,
                     "a copy's source and destination overlap");
    enqueue(stream, __func__, [=] {
        open_device_memory();
        std::copy_n((const char *)src, bytes_moved(count), (char *)dst);
        return true;
    });
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    EMULATOR_ENTER();
    require_range(Space::device, devPtr, count, __func__);
    enqueue(stream, __func__, [=] {
        open_device_memory();
        std::fill_n((char *)devPtr, bytes_moved(count), (char)value);
        return true;
    });
    return cudaSuccess;
}
