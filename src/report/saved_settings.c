#include "src/report/saved_settings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

mpd_status mpd_saved_settings_parse(const char *yaml, json_t **settings, mpd_error *error) {
    *settings = json_object();
    if (!*settings)
        return MPD_OUT_OF_MEMORY(error);
    char section[64] = "";
    for (const char *line = yaml; line && *line; line += strspn(line, "\n")) {
        const char *name = line + strspn(line, " "), *end = line + strcspn(line, "\n");
        const int length = (int)strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
        if (name[length] == ':' && name == line) {
            snprintf(section, sizeof section, "%.*s", length, name);
        } else if (name[length] == ':') {
            const char *value = name + length + 1 + strspn(name + length + 1, " ");
            char key[2 * sizeof section];
            snprintf(key, sizeof key, "%s.%.*s", section, length, name);
            if (json_object_set_new(*settings, key, json_stringn_nocheck(value, (size_t)(end - value))) != 0)
                return MPD_OUT_OF_MEMORY(error);
        }
        line = end;
    }
    return MPD_OK;
}

const char *mpd_saved_setting_text(const json_t *settings, const char *key) {
    const char *text = json_string_value(json_object_get(settings, key));
    return text ? text : "";
}

bool mpd_saved_setting_is(const json_t *settings, const char *key, const char *word) {
    return strcmp(mpd_saved_setting_text(settings, key), word) == 0;
}

double mpd_saved_setting_number(const json_t *settings, const char *key) {
    const char *text = mpd_saved_setting_text(settings, key);
    char *end = NULL;
    const double number = strtod(text, &end);
    return end != text && isfinite(number) ? number : (double)NAN;
}
