#include "src/cli/cli.h"
#include "src/data/files/file_find.h"
#include "src/report/page.h"

static mpd_status run(mpd_invocation *call, mpd_error *error) {
    const char *path = NULL;
    const mpd_flag flags[] = {{"-o", .text = &path}};
    MPD_TRY(mpd_arguments_parse(call, flags, MPD_COUNT_OF(flags), 1, INT32_MAX, error));
    const mpd_path usual = mpd_path_join(call->word_count == 1 ? call->words[0] : ".", "report.html");
    path = path ? path : usual.text;
    if (!mpd_path_ends_with(path, ".html") && !mpd_path_ends_with(path, ".htm"))
        return MPD_FAIL(error, MPD_BAD_INPUT, "-o %s: the page's name must end in .html", path);
    MPD_TRY(
        mpd_report_write((const char *const *)call->words, call->word_count, path, &call->notices, error));
    mpd_notice(&call->notices, "\nwrote %s", path);
    return MPD_OK;
}

const mpd_command mpd_report_command = {
    .name = "report",
    .usage = "RUN... [-o FILE.html]",
    .summary = "Writes one page of plots and advice, with the runs side by side",
    .help = "\nRUN is a run's folder, which may still be training.\n\n"
            "  -o FILE.html   by default report.html: in the folder of a single run, or else here\n",
    .run = run,
};
