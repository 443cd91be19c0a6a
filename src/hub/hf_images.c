/* An image model's input size and preprocessing, as transformers' image processors and timm state them. */
#include "src/base/json_file.h"
#include "src/hub/hf.h"
#include "src/models/image_processors.h"

#include <math.h>

/* What no processor can say, so that an export loads back as it was: [resize, crop, rounding]. */
#define OWN_KEY "mpdist_preprocessing"

enum { USUAL_SIDE = 224, CONVNEXT_STRETCHES_FROM = 384, PILLOW_BILINEAR = 2, PILLOW_BICUBIC = 3 };

static const char *const resizes[] = {[MPD_RESIZE_CROP] = "crop", [MPD_RESIZE_STRETCH] = "stretch"};
static const char *const roundings[] = {
    [MPD_ROUND_EXACT] = "exact", [MPD_ROUND_TRANSFORMERS] = "transformers", [MPD_ROUND_TIMM] = "timm"};

/* One number, or a list of them. mpdist has three, and repeats them for further channels. */
static mpd_status read_channels(const json_t *json, const char *key, double *values, mpd_error *error) {
    const json_t *list = mpd_json_get(json, key);
    const size_t count = json_array_size(list);
    if (!list)
        return MPD_FAIL(error, MPD_BAD_INPUT, "%s is missing", key);
    for (size_t i = 0; i < count || i < 3; i++) {
        const json_t *value = count ? json_array_get(list, i % count) : list;
        if (!json_is_number(value) || (i >= 3 && json_number_value(value) != values[i % 3]))
            return MPD_FAIL(error, MPD_BAD_INPUT, "%s is %s, not one number or three", key,
                            mpd_hf_show(list).text);
        values[i % 3] = json_number_value(value);
    }
    return MPD_OK;
}

static json_t *make_channels(const double *values, int64_t channels) {
    json_t *list = json_array();
    for (int64_t i = 0; i < channels; i++)
        if (json_array_append_new(list, json_real(values[i % 3])) != 0) {
            json_decref(list);
            return NULL;
        }
    return list;
}

static mpd_status read_crop_pct(const json_t *json, mpd_model_config *model, mpd_error *error) {
    static const mpd_hf_field fields[] = {MPD_HF_FIELD("crop_pct", NUMBER, preprocessing.crop, 0.875), {0}};
    return mpd_hf_read_fields(json, fields, model, error);
}

mpd_status mpd_hf_read_pretrained_cfg(const json_t *json, mpd_model_config *model, mpd_error *error) {
    mpd_preprocessing *how = &model->preprocessing;
    const json_t *size = mpd_json_get(json, "input_size");
    if (json_array_size(size) != 3)
        return MPD_FAIL(error, MPD_BAD_INPUT, "input_size is %s, not [channels, height, width]",
                        mpd_hf_show(size).text);
    int64_t *const sizes[] = {&model->channels, &model->image_height, &model->image_width};
    for (size_t i = 0; i < 3; i++)
        MPD_TRY(mpd_hf_read_count(json_array_get(size, i), "a part of input_size", sizes[i], error));
    int is_bicubic = true, stretches = false;
    MPD_TRY(mpd_hf_read_choice(json, "interpolation", "\"bilinear\", \"bicubic\"", &is_bicubic, error));
    MPD_TRY(mpd_hf_read_choice(json, "crop_mode", "\"center\", \"squash\"", &stretches, error));
    how->filter = is_bicubic ? MPD_FILTER_BICUBIC : MPD_FILTER_BILINEAR;
    how->resize = stretches ? MPD_RESIZE_STRETCH : MPD_RESIZE_CROP;
    how->rounding = MPD_ROUND_TIMM;
    MPD_TRY(read_crop_pct(json, model, error));
    MPD_TRY(read_channels(json, "mean", how->mean, error));
    return read_channels(json, "std", how->deviation, error);
}

json_t *mpd_hf_make_pretrained_cfg(const mpd_model_config *model) {
    const mpd_preprocessing *how = &model->preprocessing;
    return json_pack(
        "{s:[III], s:s, s:s, s:f, s:o, s:o, s:I, s:s}", "input_size", (json_int_t)model->channels,
        (json_int_t)model->image_height, (json_int_t)model->image_width, "interpolation",
        how->filter == MPD_FILTER_BICUBIC ? "bicubic" : "bilinear", "crop_mode",
        how->resize == MPD_RESIZE_STRETCH ? "squash" : "center", "crop_pct", how->crop, "mean",
        make_channels(how->mean, model->channels), "std", make_channels(how->deviation, model->channels),
        "num_classes", (json_int_t)model->outputs, "classifier", mpd_family_of(model)->head);
}

typedef struct {
    int64_t height, width;
    bool is_shorter; /* the two are equal, and stand for the shorter side */
} sides;

static mpd_status read_sides(const json_t *json, const char *key, bool is_square, sides *to,
                             mpd_error *error) {
    const json_t *size = mpd_json_get(json, key), *shorter = mpd_json_get(size, "shortest_edge");
    const json_t *height = mpd_json_get(size, "height"), *width = mpd_json_get(size, "width");
    to->is_shorter = shorter || (json_is_number(size) && !is_square);
    if (shorter || json_is_number(size))
        height = width = shorter ? shorter : size;
    if (!height || !width || mpd_json_get(size, "longest_edge"))
        return MPD_FAIL(
            error, MPD_BAD_INPUT,
            "%s is %s, which is not supported (supported: a number, shortest_edge, or height and width)", key,
            mpd_hf_show(size).text);
    MPD_TRY(mpd_hf_read_count(height, key, &to->height, error));
    return mpd_hf_read_count(width, key, &to->width, error);
}

/* The share whose rounding, in mpd_image_resize, gives the scaled size again. It has few enough digits to be
 * saved. */
static mpd_status find_crop(sides scaled, sides cut, double *crop, mpd_error *error) {
    const double whole = (double)mpd_max(scaled.height, scaled.width),
                 part = (double)mpd_max(cut.height, cut.width);
    const double billionths = floor(part * 1e9 / whole);
    *crop = (billionths - (part / (billionths / 1e9) < whole)) / 1e9;
    if (*crop > 1 || cut.is_shorter || fabs((double)cut.height / *crop - (double)scaled.height) >= 2 ||
        fabs((double)cut.width / *crop - (double)scaled.width) >= 2)
        return MPD_FAIL(error, MPD_BAD_INPUT, "crop_size must be the same share of each side of size");
    return MPD_OK;
}

static mpd_status read_geometry(const json_t *json, int type, mpd_model_config *model, mpd_error *error) {
    mpd_preprocessing *how = &model->preprocessing;
    sides scaled;
    MPD_TRY(read_sides(json, "size", mpd_image_processors[type].is_square, &scaled, error));
    sides cut = scaled;
    if (type == MPD_PROCESSOR_CROP_SHARE) { /* its size is that of the cut */
        scaled.is_shorter &= scaled.height < CONVNEXT_STRETCHES_FROM;
        if (scaled.is_shorter)
            MPD_TRY(read_crop_pct(json, model, error));
    } else if (json_is_true(json_object_get(json, "do_center_crop"))) {
        MPD_TRY(read_sides(json, "crop_size", true, &cut, error));
        MPD_TRY(find_crop(scaled, cut, &how->crop, error));
    } else if (scaled.is_shorter) {
        return MPD_FAIL(error, MPD_BAD_INPUT, "size gives only the shorter side, which needs do_center_crop");
    }
    how->resize = scaled.is_shorter ? MPD_RESIZE_CROP : MPD_RESIZE_STRETCH;
    if (model->image_height && (cut.height != model->image_height || cut.width != model->image_width))
        return MPD_FAIL(error, MPD_BAD_INPUT,
                        "it makes images of %lld by %lld, but " MPD_HF_CONFIG_FILE " has %lld by %lld",
                        (long long)cut.height, (long long)cut.width, (long long)model->image_height,
                        (long long)model->image_width);
    model->image_height = cut.height;
    model->image_width = cut.width;
    return MPD_OK;
}

/* `json` has the processor's defaults too. */
static mpd_status read_steps(const json_t *json, int type, mpd_model_config *model, mpd_error *error) {
    static const mpd_hf_fixed_key fixed_keys[] = {{"do_resize", "true"},
                                                  {"do_rescale", "true"},
                                                  {"rescale_factor", "0.00392156862745098"},
                                                  {"do_pad", "false"},
                                                  {0}};
    mpd_preprocessing *how = &model->preprocessing;
    int is_bicubic = false;
    MPD_TRY(mpd_hf_check_fixed_keys(json, fixed_keys, error));
    MPD_TRY(mpd_hf_read_choice(json, "resample", "2, 3", &is_bicubic, error));
    *how = (mpd_preprocessing){.deviation = {1, 1, 1},
                               .filter = is_bicubic ? MPD_FILTER_BICUBIC : MPD_FILTER_BILINEAR,
                               .crop = 1,
                               .rounding = MPD_ROUND_TRANSFORMERS};
    if (!json_is_false(json_object_get(json, "do_normalize"))) {
        MPD_TRY(read_channels(json, "image_mean", how->mean, error));
        MPD_TRY(read_channels(json, "image_std", how->deviation, error));
    }
    return read_geometry(json, type, model, error);
}

static int find_word(const char *const *words, int count, const json_t *value) {
    while (--count > 0 && !(json_is_string(value) && strcmp(words[count], json_string_value(value)) == 0))
        continue;
    return count;
}

/* The own key counts only while it gives this very file, which another program may have changed since. */
static mpd_status read_own(const json_t *json, mpd_model_config *model, mpd_error *error) {
    const json_t *own = json_object_get(json, OWN_KEY);
    mpd_model_config exported = *model;
    mpd_preprocessing *how = &exported.preprocessing;
    how->resize = (mpd_resize)find_word(resizes, MPD_COUNT_OF(resizes), json_array_get(own, 0));
    how->crop = json_number_value(json_array_get(own, 1));
    how->rounding = (mpd_rounding)find_word(roundings, MPD_COUNT_OF(roundings), json_array_get(own, 2));
    if (how->crop < 1e-3 || model->channels > 1 << 10)
        return MPD_OK;
    json_t *again = mpd_hf_make_processor(&exported);
    if (!again)
        return MPD_OUT_OF_MEMORY(error);
    void *at = json_object_iter(again);
    while (at && json_equal(json_object_iter_value(at), json_object_get(json, json_object_iter_key(at))))
        at = json_object_iter_next(again, at);
    if (!at)
        model->preprocessing = *how;
    json_decref(again);
    return MPD_OK;
}

mpd_status mpd_hf_read_processor(const json_t *json, const char *usual_type, mpd_model_config *model,
                                 mpd_error *error) {
    if (!json) {
        if (model->image_height == 0)
            model->image_height = model->image_width = USUAL_SIDE;
        return MPD_OK;
    }
    const char *name = json_string_value(json_object_get(json, "image_processor_type"));
    name = name ? name : json_string_value(json_object_get(json, "feature_extractor_type"));
    name = name ? name : usual_type;
    for (int type = 0; type < MPD_PROCESSORS; type++) {
        const size_t length = strlen(mpd_image_processors[type].name);
        if (strncmp(name, mpd_image_processors[type].name, length) != 0 ||
            (name[length] &&
             mpd_hf_list_find("ImageProcessor, ImageProcessorFast, ImageProcessorPil, FeatureExtractor",
                              name + length) < 0))
            continue;
        json_t *whole = mpd_hf_with(mpd_json_load(mpd_image_processors[type].defaults,
                                                  strlen(mpd_image_processors[type].defaults), 0, NULL),
                                    json_incref((json_t *)json));
        const mpd_status status = whole ? read_steps(whole, type, model, error) : MPD_OUT_OF_MEMORY(error);
        json_decref(whole);
        return status == MPD_OK ? read_own(json, model, error) : status;
    }
    return MPD_FAIL(error, MPD_BAD_INPUT,
                    "the image processor is %.80s, which is not supported (supported: %s)", name,
                    mpd_image_processor_list);
}

static json_t *make_sides(double height, double width) {
    return json_pack("{s:i, s:i}", "height", (int)height, "width", (int)width);
}

/* No processor crops to an oblong as mpdist does. Stretching does the same to images of the input's shape. */
json_t *mpd_hf_make_processor(const mpd_model_config *model) {
    const mpd_preprocessing *how = &model->preprocessing;
    const double height = (double)model->image_height, width = (double)model->image_width;
    const bool crops = how->resize == MPD_RESIZE_CROP && height == width;
    const int type = crops
                         ? (height < CONVNEXT_STRETCHES_FROM ? MPD_PROCESSOR_CROP_SHARE : MPD_PROCESSOR_CROP)
                     : how->crop < 1 ? MPD_PROCESSOR_STRETCH_AND_CROP
                                     : MPD_PROCESSOR_STRETCH;
    const double share = type == MPD_PROCESSOR_CROP_SHARE ? 1 : how->crop;
    json_t *json =
        json_pack("{s:s+, s:b, s:o, s:i, s:b, s:o, s:o, s:b, s:[sfs]}", "image_processor_type",
                  mpd_image_processors[type].name, "ImageProcessor", "do_resize", true, "size",
                  crops ? json_pack("{s:i}", "shortest_edge", (int)(height / share))
                        : make_sides(height / share, width / share),
                  "resample", how->filter == MPD_FILTER_BICUBIC ? PILLOW_BICUBIC : PILLOW_BILINEAR,
                  "do_normalize", true, "image_mean", make_channels(how->mean, model->channels), "image_std",
                  make_channels(how->deviation, model->channels), "do_convert_rgb", model->channels == 3,
                  OWN_KEY, resizes[how->resize], how->crop, roundings[how->rounding]);
    if (type == MPD_PROCESSOR_CROP_SHARE)
        return mpd_hf_with(json, json_pack("{s:f}", "crop_pct", how->crop));
    return type == MPD_PROCESSOR_STRETCH
               ? json
               : mpd_hf_with(json, json_pack("{s:b, s:o}", "do_center_crop", true, "crop_size",
                                             make_sides(height, width)));
}
