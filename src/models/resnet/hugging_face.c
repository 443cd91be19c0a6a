/* timm's ResNets have mpdist's tensor names, and transformers' have their own. */
#include "src/models/resnet/resnet.h"

#include <stdlib.h>

enum { TIMM_WIDTH = 64 };

static void use_large_stem(mpd_model_config *model) {
    ((mpd_resnet_config *)mpd_model_own(model))->stem = MPD_STEM_LARGE;
}

static const char *misfit(const mpd_model_config *model) {
    if (((const mpd_resnet_config *)mpd_model_own(model))->stem != MPD_STEM_LARGE)
        return "a ResNet with a small stem (model.stem)";
    return model->norm_eps == 1e-5 ? NULL : "a ResNet with another model.norm_eps than 1e-5";
}

static const mpd_hf_fixed_key timm_fixed_keys[] = {{"global_pool", "\"avg\""}, {0}};

static mpd_status read_timm(const json_t *json, mpd_model_config *model, mpd_error *error) {
    static const char harmless[] =
        "num_classes, in_chans, drop_rate, drop_path_rate, drop_block_rate, zero_init_last";
    json_t *arguments = mpd_json_get(json, "model_args");
    for (void *at = json_object_iter(arguments); at; at = json_object_iter_next(arguments, at))
        if (mpd_hf_list_find(harmless, json_object_iter_key(at)) < 0)
            return MPD_FAIL(error, MPD_BAD_INPUT,
                            "model_args has %.80s, which is not supported (supported: %s)",
                            json_object_iter_key(at), harmless);
    model->layers =
        strtol(json_string_value(json_object_get(json, "architecture")) + strlen("resnet"), NULL, 10);
    model->width = TIMM_WIDTH;
    use_large_stem(model);
    return MPD_OK;
}

static json_t *write_timm(const mpd_model_config *model) {
    return json_pack("{s:o, s:i}", "architecture", json_sprintf("resnet%d", (int)model->layers),
                     "num_features", TIMM_WIDTH * (mpd_resnet_design_of(model->layers).bottleneck ? 32 : 8));
}

/* A model goes back to timm if it came from there, since only timm cuts its images at the same pixel. */
static const char *timm_misfit(const mpd_model_config *model) {
    const bool is_timms = model->preprocessing.rounding == MPD_ROUND_TIMM && model->width == TIMM_WIDTH &&
                          mpd_resnet_design_of(model->layers).blocks[3] > 0;
    return is_timms ? misfit(model) : "a ResNet that is not timm's";
}

static const mpd_hf_field fields[] = {
    MPD_HF_FIELD("num_channels", COUNT, channels, 3), MPD_HF_FIELD("embedding_size", COUNT, width, 64), {0}};

static const mpd_hf_fixed_key fixed_keys[] = {{"hidden_act", "\"relu\""},
                                              {"downsample_in_first_stage", "false"},
                                              {"downsample_in_bottleneck", "false"},
                                              {0}};

static json_t *write_stages(const mpd_model_config *model) {
    const mpd_resnet_design net = mpd_resnet_design_of(model->layers);
    const json_int_t first = model->width * (net.bottleneck ? 4 : 1);
    json_t *json =
        json_pack("{s:s, s:[iiii], s:[IIII]}", "layer_type", net.bottleneck ? "bottleneck" : "basic",
                  "depths", net.blocks[0], net.blocks[1], net.blocks[2], net.blocks[3], "hidden_sizes", first,
                  2 * first, 4 * first, 8 * first);
    if (net.blocks[3] == 0) {
        json_array_remove(json_object_get(json, "depths"), 3);
        json_array_remove(json_object_get(json, "hidden_sizes"), 3);
    }
    return json;
}

/* The stages must be those that mpdist builds for as many layers. */
static mpd_status match_stages(const json_t *given, mpd_model_config *model, mpd_error *error) {
    const json_t *depths = json_object_get(given, "depths");
    int is_bottleneck = true;
    MPD_TRY(mpd_hf_read_choice(given, "layer_type", "\"basic\", \"bottleneck\"", &is_bottleneck, error));
    model->layers = 2;
    for (size_t stage = 0; stage < json_array_size(depths); stage++)
        model->layers += (is_bottleneck ? 3 : 2) *
                         mpd_min(mpd_max(json_integer_value(json_array_get(depths, stage)), 0), 1 << 12);
    json_t *built = write_stages(model);
    mpd_status status = built ? MPD_OK : MPD_OUT_OF_MEMORY(error);
    const json_t *widths = json_object_get(built, "hidden_sizes");
    const mpd_resnet_design net = mpd_resnet_design_of(model->layers);
    if (built && (!net.layers || net.bottleneck != is_bottleneck ||
                  !json_equal(depths, json_object_get(built, "depths"))))
        status =
            MPD_FAIL(error, MPD_BAD_INPUT,
                     "depths is %s with %s layers, which is not supported (supported: those of ResNet-18, "
                     "34, 50, 101 and 152, and three equal stages of basic layers)",
                     mpd_hf_show(depths).text, is_bottleneck ? "bottleneck" : "basic");
    else if (built && !json_equal(json_object_get(given, "hidden_sizes"), widths))
        status =
            MPD_FAIL(error, MPD_BAD_INPUT,
                     "hidden_sizes is %s, which is not supported (supported with this embedding_size: %s)",
                     mpd_hf_show(json_object_get(given, "hidden_sizes")).text, mpd_hf_show(widths).text);
    json_decref(built);
    return status;
}

static mpd_status read_stages(const json_t *json, mpd_model_config *model, mpd_error *error) {
    use_large_stem(model);
    /* transformers' defaults are ResNet-50's. */
    json_t *given = mpd_hf_with(write_stages(&(mpd_model_config){.layers = 50, .width = 64}),
                                json_incref((json_t *)json));
    const mpd_status status = given ? match_stages(given, model, error) : MPD_OUT_OF_MEMORY(error);
    json_decref(given);
    return status;
}

/* From conv1.X, bn1.X, fc.X and layerS.B.{convK, bnK, downsample.0, downsample.1}.X, with S and K from 1. */
static void store(mpd_hf_tensor *tensor) {
    const char *name = tensor->name, *ending = strrchr(name, '.');
    const char *part = strstr(name, "conv") || strstr(name, "downsample.0") ? "convolution" : "normalization";
    char *to = tensor->stored_name;
    if (strncmp(name, "fc.", strlen("fc.")) == 0) {
        snprintf(to, MPD_NAME_BYTES, "classifier.1%s", ending);
    } else if (strncmp(name, "layer", strlen("layer")) != 0) {
        snprintf(to, MPD_NAME_BYTES, "resnet.embedder.embedder.%s%s", part, ending);
    } else {
        char layer[] = "layer.K";
        layer[strlen("layer.")] = (char)(ending[-1] - 1);
        snprintf(to, MPD_NAME_BYTES, "resnet.encoder.stages.%c.layers.%ld.%s.%s%s", name[strlen("layer")] - 1,
                 strtol(name + strlen("layerS."), NULL, 10), strstr(name, "downsample") ? "shortcut" : layer,
                 part, ending);
    }
}

const mpd_hf_mapping mpd_resnet_mappings[] = {
    {.type = "resnet18, resnet34, resnet50, resnet101, resnet152",
     .is_timm = true,
     .fixed_keys = timm_fixed_keys,
     .read = read_timm,
     .write = write_timm,
     .misfit = timm_misfit},
    {.type = "resnet",
     .architecture = "ResNetForImageClassification",
     .image_processor = "ConvNext",
     .fixed_keys = fixed_keys,
     .fields = fields,
     .read = read_stages,
     .write = write_stages,
     .misfit = misfit,
     .store = store,
     .base_prefix = "resnet."},
    {0},
};
