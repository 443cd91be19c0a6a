/* Jinja as transformers runs chat templates: in the immutable sandbox, with trim_blocks, lstrip_blocks, loop
 * controls, raise_exception, strftime_now, {% generation %} and Python's tojson.
 *
 * A template is a stranger's program. It sees only its variables, and stays within the limits below. Whatever
 * would not give Jinja's text for sure is refused, and the message starts with "line N: ". */
#ifndef MPD_JINJA_H
#define MPD_JINJA_H

#include "kernels/error.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
    MPD_JINJA_SOURCE_BYTES = 1 << 20,
    MPD_JINJA_DEPTH = 500, /* of blocks, expressions, calls and values within each other */
    /* Of one rendering. A step is a statement, an operation, an element, or 16 bytes of text gone through. */
    MPD_JINJA_STEPS = 100 * 1000 * 1000,
    MPD_JINJA_TEXT_BYTES = 64 << 20, /* the output, and any string */
    MPD_JINJA_MEMORY_BYTES = 512 << 20,
};

typedef struct mpd_jinja mpd_jinja;

/* NULL after a failure. */
mpd_status mpd_jinja_parse(const char *source, int64_t bytes, mpd_jinja **template, mpd_error *error);
void mpd_jinja_destroy(mpd_jinja *template); /* takes NULL */

/* Whether it has a variable or function of this name anywhere. */
bool mpd_jinja_mentions(const mpd_jinja *template, const char *name);

typedef struct {
    const json_t *variables; /* an object */
    const json_t *watched;   /* an array of objects among the variables, for the spans; or NULL */
    struct tm now;           /* for strftime_now */
    int64_t most_steps;      /* 0 is MPD_JINJA_STEPS */
} mpd_jinja_input;

enum { MPD_JINJA_GENERATION = -1 };

/* The bytes that a {% generation %} block wrote, or a loop's pass over one of the watched objects. What goes
 * through a macro or a variable counts where it is written out. */
typedef struct {
    int64_t item; /* its index among the watched, or MPD_JINJA_GENERATION */
    int64_t begin, end;
} mpd_jinja_span;

typedef struct {
    char *text; /* UTF-8, with a zero byte after it */
    int64_t bytes;
    mpd_jinja_span *spans; /* in the order in which they end */
    int64_t span_count;
} mpd_jinja_output;

/* Threads may share a template. Destroy the output whether or not this succeeds. */
mpd_status mpd_jinja_render(const mpd_jinja *template, const mpd_jinja_input *input, mpd_jinja_output *output,
                            mpd_error *error);
void mpd_jinja_output_destroy(mpd_jinja_output *output); /* leaves it empty */

#endif
