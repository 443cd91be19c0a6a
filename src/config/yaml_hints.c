/* Common mistakes in hand-written YAML, named in plain words. */
#include "src/config/settings.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

static bool starts_a_value(const char *line, char mark) {
    for (const char *at = strchr(line, mark); at; at = strchr(at + 1, mark)) {
        const char *before = at;
        while (before > line && before[-1] == ' ')
            before--;
        if (before == line || strchr(":-[,", before[-1]))
            return true;
    }
    return false;
}

/* NULL if the line looks right. */
static const char *hint_for(const char *line) {
    line += strspn(line, " ");
    if (*line == '#')
        return NULL;
    if (*line == '\t')
        return "a tab in the indentation; YAML is indented with spaces";
    if (strstr(line, "\xC2\xA0"))
        return "a non-breaking space, as text copied from a web page has; type ordinary spaces";
    if (strncmp(line, "```", 3) == 0)
        return "a Markdown fence; remove this line and the one that closes it";
    const char *after = line + strspn(line, NAME_CHARACTERS);
    if (after > line && after[0] == ':' && !strchr(" \t", after[1]))
        return "a space must follow the colon, as in \"lr: 3e-4\"";
    if (after > line && after[strspn(after, " ")] == '=')
        return "a key takes a colon and a space in a file, as in \"lr: 3e-4\"";
    if (starts_a_value(line, '*'))
        return "a value that starts with * needs quotes, as in \"*.bin\" (YAML aliases are not supported)";
    if (starts_a_value(line, '!') && !strstr(line, "!!"))
        return "a value that starts with ! needs quotes, as in '!fc'";
    return NULL;
}

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

int mpd_yaml_find_hint(const char *text, int first, int last, mpd_error *error) {
    for (int number = 1; number <= last && *text; number++, text = next_line(text)) {
        char line[120];
        snprintf(line, sizeof line, "%.*s", (int)strcspn(text, "\r\n"), text);
        const char *hint = number >= first ? hint_for(line) : NULL;
        if (hint) {
            mpd_error_set(error, "%s\n    %s", hint, line);
            return number;
        }
    }
    return 0;
}

void mpd_yaml_forgive_tabs(char *text) {
    for (; *text; text += next_line(text) - text) {
        const size_t blanks = strspn(text, " \t");
        if (strchr("#\n", text[blanks])) /* which the end of the text matches too */
            memset(text, ' ', blanks);
    }
}
