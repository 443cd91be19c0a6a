/* Arrays in files, read as one long sequence of elements.
 *
 * Files are read with pread, not mapped: resident memory then stays flat whatever their size, and a file
 * that shrinks or vanishes gives a message where a mapping would give SIGBUS. A read also fails if its file
 * was written to since it joined the chain. */
#ifndef MPD_CHAIN_H
#define MPD_CHAIN_H

#include "comm/comm.h"
#include "src/data/files/array.h"

enum { MPD_CHAIN_OPEN_FILES = 64, MPD_WHOLLY_HASHED_BYTES = 64 << 20 };

typedef struct {
    mpd_array array;
    int64_t end; /* in the chain's elements */
    uint64_t stamp;
} mpd_chain_part;

/* Starts as {0}. */
typedef struct {
    mpd_chain_part *parts;
    int part_count;
    int64_t count;
    struct {
        bool is_open;
        int part, descriptor;
    } files[MPD_CHAIN_OPEN_FILES];
    bool was_written_to;
} mpd_chain;

/* The array's path must outlive the chain. */
mpd_status mpd_chain_add(mpd_chain *chain, const mpd_array *array, mpd_error *error);
void mpd_chain_destroy(mpd_chain *chain);

typedef struct {
    int64_t limit;      /* ids lie in [0, limit) */
    const char *noun;   /* "token id" */
    const char *origin; /* of the limit: "model.vocab" */
} mpd_id_range;

/* An id out of range is MPD_BAD_INPUT, with its file and place. */
mpd_status mpd_chain_read_ids(mpd_chain *chain, int64_t first, int64_t count, const mpd_id_range *range,
                              int32_t *ids, mpd_error *error);
mpd_status mpd_chain_read_floats(mpd_chain *chain, int64_t first, int64_t count, float *values,
                                 mpd_error *error);

/* The elements as they lie, which are all in one array. */
mpd_status mpd_chain_read_raw(mpd_chain *chain, int64_t first, int64_t count, void *elements,
                              mpd_error *error);

/* Checks up to `count` ids from the start, and finds the largest. */
mpd_status mpd_chain_scan_ids(mpd_chain *chain, int64_t count, const mpd_id_range *range, int32_t *largest,
                              mpd_error *error);

/* The array that holds this element, and the element's index in it. */
const mpd_array *mpd_chain_locate(const mpd_chain *chain, int64_t element, int64_t *index);

/* Folds the content into `hash`: all of it up to 64 MiB, and beyond that sizes and evenly spread blocks. */
mpd_status mpd_chain_hash(mpd_chain *chain, uint64_t *hash, mpd_error *error);

/* The same for every byte. `comm` is only kept alive. */
mpd_status mpd_chain_hash_whole(mpd_chain *chain, mpd_comm *comm, uint64_t *hash, mpd_error *error);

/* Tells one sample from another: a hash of so many values, or of the middle few thousand. */
mpd_status mpd_chain_hash_values(mpd_chain *chain, int64_t first, int64_t count, uint64_t *hash,
                                 mpd_error *error);

int64_t mpd_chain_bytes(const mpd_chain *chain);

#endif
