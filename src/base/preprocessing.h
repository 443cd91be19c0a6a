/* How an image becomes a model's input. A published model comes with its own. */
#ifndef MPD_PREPROCESSING_H
#define MPD_PREPROCESSING_H

/* Cropping scales an image until it covers the input, and cuts out its centre. */
typedef enum { MPD_RESIZE_CROP, MPD_RESIZE_STRETCH } mpd_resize;
typedef enum { MPD_FILTER_BILINEAR, MPD_FILTER_BICUBIC } mpd_filter;
/* transformers and timm scale to whole pixels and cut at whole pixels, and they round differently. */
typedef enum { MPD_ROUND_EXACT, MPD_ROUND_TRANSFORMERS, MPD_ROUND_TIMM } mpd_rounding;

typedef struct {
    double mean[3], deviation[3]; /* by channel, where black is 0 and white is 1 */
    mpd_resize resize;
    mpd_filter filter;
    double crop; /* the share of each side that is kept after scaling: timm's crop_pct */
    mpd_rounding rounding;
} mpd_preprocessing;

#endif
