/* Whose turn each sample is, when items are mixed by weight. After any number of turns, each item has had its
 * share of them, rounded up or down. Saved runs rely on this exact order. Not collective. */
#ifndef MPD_MIXTURE_H
#define MPD_MIXTURE_H

#include "src/config/config.h"

/* The turns repeat. Starts as {0}; its owner frees `turns`. */
typedef struct {
    int64_t period;
    int64_t quotas[MPD_MAX_ITEMS]; /* each item's turns in a period */
    struct mpd_turn *turns;
} mpd_mixture;

/* Shares that are no fractions of a denominator up to 2^20 are rounded to that. */
mpd_status mpd_mixture_make(const mpd_weight_list *weights, mpd_mixture *mixture, mpd_error *error);

/* The item that has this turn. `earlier` gets how many it has had before. */
int mpd_mixture_item(const mpd_mixture *mixture, int64_t turn, int64_t *earlier);

#endif
