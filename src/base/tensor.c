#include "src/base/tensor.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

bool mpd_tensor_matches(const char *pattern, const char *name) {
    char module[MPD_NAME_BYTES];
    snprintf(module, sizeof module, "%s", name);
    while (fnmatch(pattern, module, 0) != 0) {
        char *dot = strrchr(module, '.');
        if (!dot)
            return false;
        *dot = '\0';
    }
    return true;
}
