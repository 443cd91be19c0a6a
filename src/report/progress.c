#include "src/report/progress.h"

#include "kernels/backend.h"
#include "src/base/wording.h"

#include <stdio.h>

static mpd_phrase mean_loss(const mpd_progress *progress, int which) {
    return mpd_phrase_loss(progress->since_line.losses[which] / progress->since_line.finite_losses[which]);
}

static void print_line(const mpd_progress *progress, const mpd_progress_step *step, double now) {
    const double rate = (double)progress->since_line.units / progress->since_line.seconds;
    const double left =
        (now - progress->started) / (double)progress->steps_seen * (double)(progress->last_step - step->step);
    char second[160] = "", peak[48] = "", time_left[128] = "";
    if (progress->second_name)
        snprintf(second, sizeof second, ", %s %s", progress->second_name, mean_loss(progress, 1).text);
    if (progress->peak_units > 0 && isfinite(rate))
        snprintf(peak, sizeof peak, " (%.0f%% of peak)", 100 * rate / progress->peak_units);
    if (left >= 1)
        snprintf(time_left, sizeof time_left, "  %s left", mpd_phrase_seconds(round(left)).text);
    mpd_notice(progress->notices, "step %*lld/%lld  loss %s%s  norm %-8s lr %-8.3g scale %-6.10g %s %s/s%s%s",
               snprintf(NULL, 0, "%lld", (long long)progress->last_step), (long long)step->step,
               (long long)progress->last_step, mean_loss(progress, 0).text, second,
               mpd_phrase_number(step->grad_norm, 3, "").text, step->lr, step->scale,
               mpd_phrase_amount(rate).text, progress->unit, peak, time_left);
}

void mpd_progress_add(mpd_progress *progress, const mpd_progress_step *step) {
    const double now = mpd_clock_seconds();
    if (progress->steps_seen++ == 0)
        progress->started = now - step->seconds;
    progress->since_line.seconds += step->seconds;
    progress->since_line.units += step->units;
    for (int i = 0; i < MPD_COUNT_OF(step->losses); i++)
        if (isfinite(step->losses[i])) {
            progress->since_line.losses[i] += step->losses[i];
            progress->since_line.finite_losses[i]++;
        }
    if (now < progress->next_line && step->step != progress->last_step)
        return;
    print_line(progress, step, now);
    progress->next_line = now + progress->interval;
    memset(&progress->since_line, 0, sizeof progress->since_line);
}
