/* The transport's collectives in host memory, as MPI messages that a napping thread keeps moving.
 *
 * A collective is cut into slices, each the same few kilobytes of every rank's part:
 *
 *     data    | part 0      | part 1      | part 2      |
 *     slice 1    ^^            ^^            ^^
 *
 * To reduce a slice, every rank sends each piece straight to its owner, which adds them in FP32 in rank
 * order and rounds once; to gather it, the owner sends its piece to all. That moves the bytes of a ring in
 * two rounds, and a sum depends on neither timing nor the cut of the buckets. MPI's own collectives have no
 * 16-bit sums, choose their order by message size, and allocate a copy of the data on every call. */
#ifndef MPD_EXCHANGE_H
#define MPD_EXCHANGE_H

#include "comm/collective.h"
#include "comm/comm.h"

typedef struct mpd_exchange mpd_exchange;

/* Not collective. For two ranks or more. On failure *exchange still needs destroying. */
mpd_status mpd_exchange_create(mpd_comm *comm, const mpd_transport_options *options, mpd_exchange **exchange,
                               mpd_error *error);

/* Takes NULL. First completes what is in flight, unless the communicator is broken. */
void mpd_exchange_destroy(mpd_exchange *exchange);

int64_t mpd_exchange_bytes(const mpd_transport_options *options, int ranks);

/* As the transport's. They fail only by breaking the communicator. */
void mpd_exchange_start(mpd_exchange *exchange, int slot, const mpd_collective *collective);
void mpd_exchange_join(mpd_exchange *exchange, int slot);

#endif
