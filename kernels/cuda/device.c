/* What goes around every call into CUDA: the latch for failures, and the count of crossings. */
#include "kernels/cuda/device.h"

void mpd_cuda_fail(mpd_cuda *cuda, const char *what, const char *reason) {
    if (!cuda->failed)
        mpd_error_set(&cuda->failure, "the GPU (%s) failed in %s: %s", cuda->device.name, what, reason);
    cuda->failed = true;
}

bool mpd_cuda_ok(mpd_cuda *cuda, cudaError_t result, const char *what) {
    if (result != cudaSuccess)
        mpd_cuda_fail(cuda, what, cudaGetErrorString(result));
    return !cuda->failed;
}

static void cross(mpd_cuda *cuda) {
    __atomic_store_n(&cuda->device.crossings, cuda->device.crossings + 1, __ATOMIC_RELAXED);
}

void mpd_cuda_enter(mpd_cuda *cuda) {
    int current = cuda->ordinal;
    cross(cuda);
    if (cudaGetDevice(&current) == cudaSuccess && current != cuda->ordinal)
        mpd_cuda_ok(cuda, cudaSetDevice(cuda->ordinal), "cudaSetDevice");
}

cudaError_t mpd_cuda_leave(mpd_cuda *cuda, cudaError_t result) {
    cross(cuda);
    return result;
}
