/* What the commands do with a MODEL, for the targets that make one in fuzz_folder(). */
#ifndef MPD_TEST_FUZZ_MODELS_H
#define MPD_TEST_FUZZ_MODELS_H

#include "src/checkpoint/catalog.h"
#include "src/hub/inspection.h"
#include "tests/fuzz/fuzz.h"

/* What was accepted can be read: the last element of each tensor. */
static inline void read_tensors(mpd_catalog *catalog) {
    for (const mpd_piece *piece = catalog->pieces; piece < catalog->pieces + catalog->count; piece++) {
        const int64_t count = mpd_shape_count(&piece->shape);
        if (piece->begin == 0 && count > 0)
            FUZZ_CHECK(FUZZ_ACCEPTS(mpd_catalog_read(catalog, piece->collection, piece->name, count - 1, 1,
                                                     &(float){0}, &fuzz_error)));
    }
}

static inline void use_model(void) {
    mpd_saved_model *source = NULL;
    if (!FUZZ_ACCEPTS(mpd_saved_model_open(fuzz_folder(), NULL, &(mpd_notices){0}, &source, &fuzz_error)))
        return;
    read_tensors(mpd_saved_model_catalog(source));
    mpd_saved_model_close(source);
    json_t *report = NULL;
    FUZZ_ACCEPTS(mpd_inspect(fuzz_folder(), true, &report, &fuzz_error));
    FUZZ_CHECK(report);
    json_decref(report);
}

#endif
