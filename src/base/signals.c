#include "src/base/signals.h"

#include "kernels/scalar.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum { GRACE_MILLISECONDS = 500 };
/* `timeout` signals its child and then its process group, which is not a second Ctrl-C. */
enum { ECHO_MILLISECONDS = 100 };

static atomic_llong requested_at, interrupted_at; /* 0 until the first request, and the first SIGINT */

static long long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1 + now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void note_request(int number) {
    static const char hint[] = "\nSaving and stopping; Ctrl-C again stops without saving.\n";
    if (requested_at == 0)
        requested_at = milliseconds();
    if (number == SIGINT && interrupted_at == 0) {
        interrupted_at = milliseconds();
        (void)!write(STDERR_FILENO, hint, sizeof hint - 1);
    } else if (number == SIGINT && milliseconds() > interrupted_at + ECHO_MILLISECONDS) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
}

void mpd_stop_catch_signals(bool under_nohup) {
    static const int requests[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGXCPU};
    const struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};
    const struct sigaction ignore = {.sa_handler = SIG_IGN};
    for (int i = 0; i < MPD_COUNT_OF(requests); i++)
        sigaction(requests[i], &action, NULL);
    sigaction(SIGHUP, under_nohup ? &ignore : &action, NULL);
}

bool mpd_stop_is_requested(void) {
    return requested_at != 0;
}

mpd_status mpd_stop_check(mpd_error *error) {
    if (!mpd_stop_is_requested() || milliseconds() < requested_at + GRACE_MILLISECONDS)
        return MPD_OK;
    return MPD_FAIL(error, MPD_FAILED, "stopped on request before any step, so there is nothing new to save");
}
