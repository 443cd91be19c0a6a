#include "src/infer/recall.h"

mpd_status mpd_recall_settings(const mpd_saved_model *source, mpd_config *config, mpd_error *error) {
    const json_t *saved = mpd_saved_model_state(source, NULL, "config");
    MPD_TRY(saved ? mpd_config_from_json(saved, config, error) : mpd_config_defaults(config, error));
    config->run.device = MPD_DEVICE_AUTO;
    config->run.threads = 0;
    if (!mpd_saved_model_tokenizer(source))
        return MPD_OK;
    /* The model's own copies stand in for the files that it was trained with. */
    if (strchr(config->data.template, '/'))
        MPD_TRY(mpd_config_set(config, "data.template", "auto", error));
    return mpd_config_set(config, "data.tokenizer", "null", error);
}
