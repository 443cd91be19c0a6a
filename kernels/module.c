#include "kernels/module.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The folder of the program or shared library that holds this code. */
static bool own_folder(char folder[static PATH_MAX]) {
    static const char inside = 0;
    Dl_info info;
    struct link_map *object = NULL;
    const bool in_library = dladdr1(&inside, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    if (!realpath(in_library ? object->l_name : "/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return true;
}

static bool is_in(const char *folder, const char *below, const char *name, char path[static PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s%s/mpdist-%s.so", folder, below, name) < PATH_MAX &&
           access(path, R_OK) == 0;
}

static bool locate_own(const char *name, char path[static PATH_MAX]) {
    char folder[PATH_MAX];
    return own_folder(folder) && (is_in(folder, "", name, path) || is_in(folder, "/mpdist", name, path));
}

static bool locate(const char *name, char path[static PATH_MAX]) {
    const char *chosen = getenv("MPDIST_MODULES");
    return chosen && *chosen ? is_in(chosen, "", name, path) : locate_own(name, path);
}

bool mpd_module_exists(const char *name) {
    char path[PATH_MAX];
    return locate(name, path);
}

static mpd_status load(const char *name, const char *path, const char *symbol, const void **found,
                       mpd_error *error) {
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    *found = module ? dlsym(module, symbol) : NULL;
    if (!*found)
        return MPD_FAIL(error, MPD_BAD_INPUT, "cannot load the %s module: %s", name, dlerror());
    return MPD_OK;
}

mpd_status mpd_module_find(const char *name, const char *symbol, const void **found, mpd_error *error) {
    char path[PATH_MAX];
    if (!locate(name, path))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "this mpdist was built without its %s module; install the CUDA Toolkit and NCCL, "
                        "then run launch/setup again",
                        name);
    return load(name, path, symbol, found, error);
}

mpd_status mpd_module_find_own(const char *name, const char *symbol, const void **found, mpd_error *error) {
    char path[PATH_MAX];
    if (!locate_own(name, path))
        return MPD_FAIL(error, MPD_BAD_INPUT, "mpdist-%s.so is not beside the program; copy it there too",
                        name);
    return load(name, path, symbol, found, error);
}
