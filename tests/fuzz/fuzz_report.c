/* A run's metrics.jsonl, precision.jsonl and config.yaml, made into a page and then taken up by a resume.
 * words: src/report/summary.c src/report/page.c src/report/exponents.c src/report/advice.c */
#include "src/report/metrics_log.h"
#include "src/report/page.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

static void check_page(const char *path) {
    char *page = NULL;
    int64_t bytes = 0;
    FUZZ_CHECK(FUZZ_ACCEPTS(mpd_file_read(path, INT32_MAX, &page, &bytes, &fuzz_error)));
    FUZZ_CHECK(!memmem(page, (size_t)bytes, "<script", strlen("<script")));
    free(page);
}

static mpd_status count_event(void *context, const json_t *event, mpd_error *error) {
    (void)event, (void)error;
    ++*(int64_t *)context;
    return MPD_OK;
}

/* What a resume keeps, and what it adds, can be read again. */
static void check_resume(const char *path) {
    mpd_metrics_log *log_file = NULL;
    int64_t kept = 0, found = 0;
    json_t *event = json_pack("{s:i}", "step", 3);
    if (FUZZ_ACCEPTS(mpd_metrics_log_open(path, 2, count_event, &kept, &log_file, &fuzz_error))) {
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_metrics_log_append(log_file, event, &fuzz_error)));
        FUZZ_CHECK(FUZZ_ACCEPTS(mpd_metrics_log_read(path, count_event, &found, &fuzz_error)) &&
                   found == kept + 1);
    }
    mpd_metrics_log_close(log_file);
    json_decref(event);
}

void fuzz_one(fuzz_bytes input) {
    const mpd_path metrics = fuzz_file(MPD_METRICS_FILE, fuzz_next(&input));
    fuzz_next_file(MPD_PRECISION_FILE, &input);
    fuzz_next_file("config.yaml", &input);
    const char *const folders[] = {fuzz_folder(), fuzz_folder()};
    const mpd_path page = mpd_path_join(fuzz_folder(), "report.html");
    if (FUZZ_ACCEPTS(
            mpd_report_write(folders, 1 + (input.bytes > 0), page.text, &(mpd_notices){0}, &fuzz_error)))
        check_page(page.text);
    check_resume(metrics.text);
}
