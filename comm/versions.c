#include "comm/comm.h"
#include "comm/nccl/module.h"
#include "kernels/module.h"

#include <mpi.h>
#include <stdio.h>

void mpd_comm_mpi_version(char version[MPD_VERSION_BYTES]) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(text, &length);
    /* The name and the number come first, and the builder's details follow. */
    snprintf(version, MPD_VERSION_BYTES, "%.*s", (int)strcspn(text, ",\n"), text);
}

bool mpd_comm_nccl_version(char version[MPD_VERSION_BYTES]) {
    const void *table = NULL;
    mpd_error error;
    if (mpd_module_find("nccl", "mpd_nccl_module", &table, &error) != MPD_OK)
        return false;
    const int code = ((const mpd_nccl_table *)table)->version();
    snprintf(version, MPD_VERSION_BYTES, "%d.%d.%d", code / 10000, code / 100 % 100, code % 100);
    return true;
}
