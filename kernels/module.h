/* Code that needs CUDA, NCCL or a large library lives in modules, loaded on demand, so the program starts
 * without them. */
#ifndef MPD_MODULE_H
#define MPD_MODULE_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Finds `symbol` in mpdist-NAME.so: in the folder $MPDIST_MODULES if that is set, else beside the program
 * or library, or in the folder mpdist there. The module stays loaded. Fails with MPD_BAD_INPUT and the
 * reason. */
mpd_status mpd_module_find(const char *name, const char *symbol, const void **found, mpd_error *error);

/* The same for a module that every build has, and that $MPDIST_MODULES does not replace. */
mpd_status mpd_module_find_own(const char *name, const char *symbol, const void **found, mpd_error *error);

/* Whether the file is there, without loading it. */
bool mpd_module_exists(const char *name);

/* What the module "cuda" exports as `mpd_cuda_module`. */
typedef struct {
    mpd_status (*open)(const mpd_device_options *options, mpd_device **device, mpd_error *error);
} mpd_device_module;

/* All that the CUDA back end allocates for itself, cuBLASLt's workspace included. */
#define MPD_CUDA_WORKSPACE_BYTES ((int64_t)160 << 20)

#ifdef __cplusplus
}
#endif
#endif
