/* Text from files and names, made harmless for a terminal, which would obey its control characters.
 *
 * CR and the other C0 controls become \r or \x1b, DEL and the C1 controls \u009b, and a byte that is not
 * UTF-8 \xff. JSON may hold only the second kind, so JSON that is escaped in this way keeps its meaning. */
#ifndef MPD_ESCAPE_H
#define MPD_ESCAPE_H

#include <stdio.h>

/* Writes `bytes` of text, escaped but for tabs and line feeds. */
void mpd_escape_write(FILE *out, const char *text, size_t bytes);

/* A copy to free, in which tabs and line feeds are escaped too. NULL when memory runs out. */
char *mpd_escape_line(const char *text);

#endif
