/* The passes of mpd_graph_finish that match patterns. They need each value's readers, and cannot fail. */
#ifndef MPD_FUSION_H
#define MPD_FUSION_H

#include "src/graph/node.h"

/* Gives the dropout in norm(add(x, dropout(branch))) the norm's key, so that fusing it changes no mask. */
void mpd_graph_key_branches(const mpd_graph *graph);

void mpd_graph_fuse(mpd_graph *graph);

#endif
