/* Where each element of each named tensor lies in a set of files. A checkpoint has a tensor in pieces, one
 * or more from each rank; a Hugging Face folder has it in one. Nothing here is collective. */
#ifndef MPD_CATALOG_H
#define MPD_CATALOG_H

#include "comm/comm.h"
#include "src/checkpoint/slice.h"

typedef struct {
    char collection[MPD_COLLECTION_BYTES];
    char name[MPD_NAME_BYTES];
    mpd_shape shape;      /* of the whole tensor */
    int64_t begin, count; /* elements */
    mpd_dtype dtype;
    int file;
    int64_t offset; /* bytes */
} mpd_piece;

/* Starts zeroed but for its first two fields. */
typedef struct mpd_catalog {
    const char *origin; /* for messages */
    mpd_comm *comm;     /* told that long reads are advancing; or NULL */
    char **files;
    int file_count;
    mpd_piece *pieces; /* once sealed: by collection, name and begin, so a tensor's first has begin 0 */
    int64_t count, capacity;
    bool is_open; /* one file at a time, since a large job leaves more than a process may open */
    int open_file, descriptor;
} mpd_catalog;

/* The pieces that follow lie in this file. Returns the catalog's copy of the path, or NULL without memory. */
const char *mpd_catalog_add_file(mpd_catalog *catalog, const char *folder, const char *name);
mpd_status mpd_catalog_add(mpd_catalog *catalog, const mpd_piece *piece, mpd_error *error);

/* Call after the last piece. Checks that there are tensors, and that each one's pieces cover it once. */
mpd_status mpd_catalog_seal(mpd_catalog *catalog, mpd_error *error);
void mpd_catalog_destroy(mpd_catalog *catalog);

/* The tensor's first piece, or NULL. */
const mpd_piece *mpd_catalog_find(const mpd_catalog *catalog, const char *collection, const char *name);

/* Into host memory. */
mpd_status mpd_catalog_read(mpd_catalog *catalog, const char *collection, const char *name, int64_t begin,
                            int64_t count, float *to, mpd_error *error);

/* This rank's term of a hash of all the weights, as they are stored. The terms of ranks 0 to `ranks` - 1 add
 * up, modulo 2^64, to a sum that depends neither on their number nor on the names of the files. */
mpd_status mpd_catalog_hash(mpd_catalog *catalog, int rank, int ranks, uint64_t *hash, mpd_error *error);

/* Streams each slice to the device, rounded to the slice's type. Refuses a missing tensor or another shape by
 * name. */
mpd_status mpd_catalog_load(mpd_catalog *catalog, mpd_device *device, const mpd_slice *slices,
                            int64_t slice_count, mpd_error *error);

#endif
