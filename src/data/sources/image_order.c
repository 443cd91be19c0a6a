/* The order of a list of images, whose end may be held out. The seed must not move it. */
#include "src/data/order.h"
#include "src/data/sources/image_list.h"

#include <stdlib.h>

static int compare_places(const void *a, const void *b) {
    const mpd_listed_image *first = a, *second = b;
    if (first->place != second->place)
        return first->place < second->place ? -1 : 1;
    return (first->label > second->label) - (first->label < second->label);
}

static void sort_by_place(mpd_image_list *list) {
    qsort(list->items, (size_t)list->count, sizeof *list->items, compare_places);
}

mpd_status mpd_image_list_interleave(mpd_image_list *list, mpd_split split, int64_t *ending,
                                     mpd_error *error) {
    int64_t classes = 1;
    for (int64_t i = 0; i < list->count; i++)
        classes = mpd_max(classes, list->items[i].label + 1);
    struct {
        int32_t count, placed;
    } *tallies = calloc((size_t)classes, sizeof *tallies);
    if (!tallies)
        return MPD_OUT_OF_MEMORY(error);
    *ending = 0;
    for (int64_t i = 0; i < list->count; i++)
        *ending += ++tallies[list->items[i].label].count == 2;
    /* There are at most 2^22 files, so a float tells the places within a class apart. */
    for (mpd_listed_image *image = list->items; image < list->items + list->count; image++) {
        const int32_t count = tallies[image->label].count, placed = tallies[image->label].placed++;
        image->place = (float)(placed + (split == MPD_SPLIT_TRAIN && count > 1)) / (float)count;
    }
    free(tallies);
    sort_by_place(list);
    return MPD_OK;
}

void mpd_image_list_scatter(mpd_image_list *list) {
    for (int64_t i = 0; i < list->count; i++)
        list->items[i].place = (float)mpd_shuffled(0, list->count, i);
    sort_by_place(list);
}
