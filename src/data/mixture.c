#include "src/data/mixture.h"

#include <math.h>
#include <stdlib.h>

enum { LONGEST_PERIOD = 1 << 20 };

struct mpd_turn {
    unsigned item : 8, earlier : 24; /* the second counts within the period */
};
_Static_assert(MPD_MAX_ITEMS <= 1 << 8, "a turn holds an item's number");

/* Rounds the running sums, so that the quotas add up to the period. Returns whether nothing was lost. */
static bool share_out(const mpd_weight_list *weights, double total, mpd_mixture *mixture) {
    double sum = 0;
    for (int64_t i = 0, given = 0; i < weights->count; given += mixture->quotas[i++]) {
        sum += weights->items[i];
        const double due = sum / total * (double)mixture->period;
        mixture->quotas[i] = llround(due) - given;
        if (fabs(due - round(due)) > 1e-13 * (double)mixture->period && mixture->period < LONGEST_PERIOD)
            return false;
    }
    return true;
}

/* Balinski and Young's quota method: of the items that would not exceed their share rounded up, the turn goes
 * to the one whose next turn is due first. None then falls below its share rounded down. */
static void order_turns(int items, mpd_mixture *mixture) {
    const int64_t *quotas = mixture->quotas;
    int64_t had[MPD_MAX_ITEMS] = {0};
    for (int64_t turn = 0; turn < mixture->period; turn++) {
        int best = 0;
        for (int i = 0, found = 0; i < items; i++)
            if (had[i] * mixture->period < (turn + 1) * quotas[i] &&
                (found++ == 0 || (had[i] + 1) * quotas[best] < (had[best] + 1) * quotas[i]))
                best = i;
        mixture->turns[turn] = (struct mpd_turn){(unsigned)best & 0xff, (unsigned)had[best]++ & 0xffffff};
    }
}

mpd_status mpd_mixture_make(const mpd_weight_list *weights, mpd_mixture *mixture, mpd_error *error) {
    double total = 0;
    for (int i = 0; i < weights->count; i++)
        total += weights->items[i];
    if (total == 0)
        return MPD_FAIL(error, MPD_BAD_INPUT, "data.weights are all 0, which leaves nothing to train on");
    mixture->period = 1;
    while (!share_out(weights, total, mixture))
        mixture->period++;
    for (int i = 0; i < weights->count; i++)
        if (weights->items[i] > 0 && mixture->quotas[i] == 0)
            return MPD_FAIL(
                error, MPD_BAD_INPUT,
                "data.weights has %g, which is less than a millionth of their sum; raise it, or make it 0",
                weights->items[i]);
    mixture->turns = malloc((size_t)mixture->period * sizeof *mixture->turns);
    if (!mixture->turns)
        return MPD_OUT_OF_MEMORY(error);
    order_turns(weights->count, mixture);
    return MPD_OK;
}

int mpd_mixture_item(const mpd_mixture *mixture, int64_t turn, int64_t *earlier) {
    const struct mpd_turn own = mixture->turns[turn % mixture->period];
    *earlier = turn / mixture->period * mixture->quotas[own.item] + own.earlier;
    return own.item;
}
