/* Drawing a hold-out. */
#include "src/data/hold_out.h"

#include <stdlib.h>

/* Checkpoints list the stretches, so more samples than this are held out several to a stretch. Text gets few
 * long ones, which share less with the training text around them. */
enum { MOST_STRETCHES = 1 << 16, MOST_TEXT_STRETCHES = 256 };
enum { LABELS_AT_ONCE = 4096 };

mpd_status mpd_hold_out_append(mpd_hold_out *hold_out, mpd_stretch stretch, mpd_error *error) {
    if (stretch.units == 0)
        return MPD_OK;
    if ((hold_out->count & (hold_out->count - 1)) == 0) {
        mpd_stretch *grown =
            realloc(hold_out->items, (size_t)mpd_max(1, 2 * hold_out->count) * sizeof *grown);
        if (!grown)
            return MPD_OUT_OF_MEMORY(error);
        hold_out->items = grown;
    }
    hold_out->items[hold_out->count++] = stretch;
    hold_out->units += stretch.units;
    return MPD_OK;
}

void mpd_hold_out_thin(mpd_hold_out *hold_out, int64_t units) {
    if (hold_out->units <= units)
        return;
    int64_t seen = 0, kept = 0, count = 0;
    for (int64_t i = 0; i < hold_out->count; i++) {
        const mpd_stretch old = hold_out->items[i];
        seen += old.units;
        const int64_t share = mpd_share_of(units, seen, hold_out->units) - kept;
        if (share > 0)
            hold_out->items[count++] = (mpd_stretch){old.first + old.units - share, share, 0};
        kept += share;
    }
    hold_out->count = count;
    hold_out->units = units;
}

/* A range of units, and what it is to give. A sample takes `stride` units and shares `overlap` more with the
 * next: a window of text ends on the token with which the next one starts. */
typedef struct {
    int64_t first, end, wanted, most_stretches;
    int64_t stride, overlap;
    uint64_t key;
} donor;

/* A place in [lowest, highest] for a stretch, after which the training units before it are whole samples. */
static int64_t place_stretch(const donor *from, const mpd_hold_out *hold_out, int64_t lowest,
                             int64_t highest) {
    const mpd_stretch *last = hold_out->count ? &hold_out->items[hold_out->count - 1] : NULL;
    const int64_t base = (last ? last->first + last->units : 0) + from->overlap;
    const int64_t first = base + mpd_round_up(mpd_max(lowest - base, 0), from->stride);
    if (first > highest)
        return highest;
    const uint64_t places = (uint64_t)((highest - first) / from->stride + 1);
    return first + from->stride * (int64_t)(mpd_random(from->key, (uint64_t)lowest) % places);
}

/* Cuts the range into sections, and takes one stretch of whole samples from each. */
static mpd_status spread(const donor *from, mpd_hold_out *hold_out, mpd_error *error) {
    const int64_t stretches =
        mpd_max(1, mpd_min(from->wanted / (from->stride + from->overlap), from->most_stretches));
    const int64_t samples = mpd_ceil_div(from->wanted - stretches * from->overlap, from->stride);
    for (int64_t i = 1, taken = 0, begin = from->first; i <= stretches; i++) {
        const int64_t total =
            mpd_min(mpd_share_of(samples, i, stretches) * from->stride + i * from->overlap, from->wanted);
        const int64_t end = from->first + mpd_share_of(from->end - from->first, total, from->wanted);
        const int64_t units = total - taken;
        const mpd_stretch stretch = {place_stretch(from, hold_out, begin, end - units), units, 0};
        MPD_TRY(mpd_hold_out_append(hold_out, stretch, error));
        taken = total;
        begin = end;
    }
    return MPD_OK;
}

/* An item that is too short to give both a window and a share goes with the next one. The last is then all
 * trained on. */
static mpd_status spread_over_items(const mpd_dataset *dataset, mpd_hold_out_wish wish,
                                    mpd_hold_out *hold_out, mpd_error *error) {
    donor from = {.first = wish.first, .stride = dataset->shape.length, .overlap = 1, .key = wish.key};
    for (int64_t file = 0, taken = 0; file < dataset->files.count; file++) {
        if (file + 1 < dataset->files.count && dataset->file_items[file + 1] == dataset->file_items[file])
            continue;
        from.end = mpd_min(dataset->file_ends[file], wish.end);
        from.wanted = mpd_share_of(wish.units, from.end - wish.first, wish.end - wish.first) - taken;
        if (from.wanted < 2 || from.end - from.first - from.wanted <= from.stride)
            continue;
        from.most_stretches = mpd_share_of(MOST_TEXT_STRETCHES, from.wanted, wish.units);
        MPD_TRY(spread(&from, hold_out, error));
        taken += from.wanted;
        from.first = from.end;
    }
    return MPD_OK;
}

typedef struct {
    int64_t count, wanted, seen, taken;
} tally;

static mpd_status count_classes(mpd_dataset *dataset, mpd_hold_out_wish wish, tally *tallies,
                                mpd_error *error) {
    int32_t labels[LABELS_AT_ONCE];
    for (int64_t first = wish.first; first < wish.end; first += LABELS_AT_ONCE) {
        const int64_t some = mpd_min(wish.end - first, LABELS_AT_ONCE);
        MPD_TRY(dataset->read_labels(dataset, first, some, labels, error));
        for (int64_t i = 0; i < some; i++)
            tallies[labels[i]].count++;
    }
    return MPD_OK;
}

/* Each class keeps `kept` samples, gives one if there are enough to go round, and otherwise gives in
 * proportion to its size. Returns how many they give in all. */
static int64_t share_among_classes(tally *tallies, int64_t classes, int64_t units, int64_t wanted,
                                   int64_t kept) {
    int64_t givers = 0, weights = 0, given = 0;
    for (const tally *at = tallies; at < tallies + classes; at++)
        givers += at->count > kept;
    const int64_t least = wanted >= givers;
    for (tally *at = tallies; at < tallies + classes; at++) {
        at->wanted =
            at->count > kept ? mpd_max(at->count * wanted - least * units, 0) : 0; /* its weight, for now */
        weights += at->wanted;
    }
    int64_t passed = 0, due = 0;
    for (tally *at = tallies; at < tallies + classes; at++) {
        passed += at->wanted;
        due += at->count > kept ? least : 0;
        const int64_t total = due + mpd_share_of(wanted - least * givers, passed, mpd_max(weights, 1));
        at->wanted = mpd_min(total - given, mpd_max(at->count - kept, 0));
        given += at->wanted;
    }
    return given;
}

static mpd_status pick_by_class(mpd_dataset *dataset, mpd_hold_out_wish wish, tally *tallies,
                                mpd_hold_out *hold_out, mpd_error *error) {
    int32_t labels[LABELS_AT_ONCE];
    for (int64_t first = wish.first; first < wish.end; first += LABELS_AT_ONCE) {
        const int64_t some = mpd_min(wish.end - first, LABELS_AT_ONCE);
        MPD_TRY(dataset->read_labels(dataset, first, some, labels, error));
        for (int64_t i = 0; i < some; i++) {
            tally *own = &tallies[labels[i]];
            const int64_t place = own->seen++;
            if (own->taken == own->wanted ||
                place != mpd_pick_in_section(mpd_random(wish.key, (uint64_t)labels[i]), own->count,
                                             own->wanted, own->taken))
                continue;
            own->taken++;
            MPD_TRY(mpd_hold_out_append(hold_out, (mpd_stretch){first + i, 1, 0}, error));
        }
    }
    return MPD_OK;
}

static mpd_status stratify(mpd_dataset *dataset, mpd_hold_out_wish wish, mpd_hold_out *hold_out,
                           mpd_error *error) {
    const int64_t classes = dataset->shape.output_width;
    tally *tallies = calloc((size_t)classes, sizeof *tallies);
    mpd_status status = tallies ? count_classes(dataset, wish, tallies, error) : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK &&
        share_among_classes(tallies, classes, wish.end - wish.first, wish.units, !wish.empties_classes) > 0)
        status = pick_by_class(dataset, wish, tallies, hold_out, error);
    free(tallies);
    return status;
}

mpd_status mpd_hold_out_draw(mpd_dataset *dataset, mpd_hold_out_wish wish, mpd_hold_out *hold_out,
                             mpd_error *error) {
    if (wish.units == 0)
        return MPD_OK;
    if (!wish.at_end && !dataset->windows && dataset->read_labels && wish.units <= MOST_STRETCHES)
        return stratify(dataset, wish, hold_out, error);
    if (!wish.at_end && !dataset->windows)
        return spread(&(donor){wish.first, wish.end, wish.units, MOST_STRETCHES, 1, 0, wish.key}, hold_out,
                      error);
    const int64_t before = hold_out->count;
    if (!wish.at_end)
        MPD_TRY(spread_over_items(dataset, wish, hold_out, error));
    if (hold_out->count > before)
        return MPD_OK;
    return mpd_hold_out_append(hold_out, (mpd_stretch){wish.end - wish.units, wish.units, 0}, error);
}
