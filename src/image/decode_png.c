/* libpng reports failure by longjmp, so all that must outlive one lies in a `reader`. */
#include "src/image/decoder.h"
#include "src/image/exif.h"

#include <png.h>
#include <stdlib.h>

enum { DEFLATE_BEST_RATIO = 1032, MOST_WORKING_BYTES = 4 << 20 /* far above the widest row */ };

typedef struct {
    mpd_image_reader *source;
    int64_t offset;
    png_structp png;
    png_infop info;
    mpd_status status;
    mpd_error *error;
} reader;

static void fail(png_structp png, png_const_charp cause) {
    reader *from = png_get_error_ptr(png);
    if (from->status == MPD_OK)
        from->status = MPD_FAIL(from->error, MPD_BAD_INPUT, "%s is a damaged PNG file, before byte %lld: %s",
                                from->source->path, (long long)from->offset, cause);
    png_longjmp(png, 1);
}

/* Damage to pixels is an error to libpng. Its warnings are about the rest. */
static void ignore(png_structp png, png_const_charp warning) {
    (void)png;
    (void)warning;
}

/* libpng allocates a chunk's stated length before it reads any of it. It would also go on without a chunk
 * that it has no memory for, and the image might then lie on its side. */
static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
    reader *from = png_get_mem_ptr(png);
    if (bytes > MOST_WORKING_BYTES && bytes > (size_t)from->source->bytes)
        fail(png, "a chunk is longer than the file");
    void *block = malloc(bytes);
    if (!block)
        from->status = MPD_OUT_OF_MEMORY(from->error);
    return block;
}

static void supply(png_structp png, png_bytep to, size_t bytes) {
    reader *from = png_get_io_ptr(png);
    if (from->status == MPD_OK)
        from->status = mpd_image_reader_copy(from->source, from->offset, to, (int64_t)bytes, from->error);
    if (from->status != MPD_OK)
        png_longjmp(png, 1);
    from->offset += (int64_t)bytes;
}

static bool has_colour(const reader *from) {
    const int type = png_get_color_type(from->png, from->info);
    png_colorp palette = NULL;
    int count = 0;
    if (type != PNG_COLOR_TYPE_PALETTE || !png_get_PLTE(from->png, from->info, &palette, &count))
        return (type & PNG_COLOR_MASK_COLOR) != 0;
    for (int i = 0; i < count; i++)
        if (palette[i].red != palette[i].green || palette[i].red != palette[i].blue)
            return true;
    return false;
}

static int orientation_of(const reader *from) {
    png_bytep exif = NULL;
    png_uint_32 bytes = 0;
    (void)png_get_eXIf_1(from->png, from->info, &bytes, &exif);
    return mpd_exif_orientation(exif, bytes);
}

static mpd_status read_header(reader *from, mpd_image_size *found) {
    png_structp png = from->png;
    png_set_read_fn(png, from, supply);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours follow, with a clearer message */
    /* Text and colour profiles are not needed, and may unpack to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, from->info);
    const mpd_image_size size = {png_get_image_height(png, from->info), png_get_image_width(png, from->info),
                                 has_colour(from) ? 3 : 1};
    MPD_TRY(mpd_image_check_size(from->source->path, size, from->error));
    if (size.height * (int64_t)png_get_rowbytes(png, from->info) / DEFLATE_BEST_RATIO > from->source->bytes)
        png_error(png, "the file is too short for the size in its header");
    *found = size;
    return MPD_OK;
}

static float word_at(const uint8_t *values, int64_t index) {
    return (float)(values[2 * index] << 8 | values[2 * index + 1]);
}

/* Floats keep the precision of depth maps and scans, which may use a small part of the 16 bits. */
static mpd_status widen_words(mpd_image *image, bool has_alpha, mpd_error *error) {
    const int64_t channels = image->size.channels, stride = channels + has_alpha;
    float *floats = malloc((size_t)mpd_image_values(image->size) * sizeof *floats);
    if (!floats)
        return MPD_OUT_OF_MEMORY(error);
    for (int64_t pixel = 0; pixel < image->size.height * image->size.width; pixel++) {
        const float alpha = has_alpha ? word_at(image->values, pixel * stride + channels) / UINT16_MAX : 1;
        for (int64_t channel = 0; channel < channels; channel++) {
            const float darkness = (UINT16_MAX - word_at(image->values, pixel * stride + channel)) * alpha;
            floats[pixel * channels + channel] = mpd_pixel_value((UINT16_MAX - darkness) / 257);
        }
    }
    free(image->values);
    image->values = floats;
    image->is_float = true;
    return MPD_OK;
}

static mpd_status read_pixels(reader *from, mpd_image *image) {
    png_structp png = from->png;
    png_set_expand(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, from->info);
    const size_t row_bytes = png_get_rowbytes(png, from->info);
    const bool has_alpha = (png_get_color_type(png, from->info) & PNG_COLOR_MASK_ALPHA) != 0;
    image->size.channels = png_get_channels(png, from->info) - has_alpha;
    image->values = calloc((size_t)image->size.height, row_bytes);
    if (!image->values)
        return MPD_OUT_OF_MEMORY(from->error);
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < (size_t)image->size.height; y++)
            png_read_row(png, (png_bytep)image->values + y * row_bytes, NULL);
    png_read_end(png, from->info);
    if (png_get_bit_depth(png, from->info) == 16)
        return widen_words(image, has_alpha, from->error);
    if (has_alpha)
        mpd_flatten_alpha(image->values, image->size.height * image->size.width, image->size.channels);
    return MPD_OK;
}

static mpd_status decode(reader *from, mpd_decoding *decoding) {
    if (setjmp(png_jmpbuf(from->png)))
        return from->status;
    MPD_TRY(read_header(from, &decoding->image.size));
    if (!decoding->header_only)
        MPD_TRY(read_pixels(from, &decoding->image));
    decoding->image.orientation = orientation_of(from); /* last, since EXIF may follow the pixels */
    return from->status;
}

mpd_status mpd_png_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error) {
    reader from = {.source = source, .error = error};
    from.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &from, fail, ignore, &from, allocate, NULL);
    from.info = png_create_info_struct(from.png);
    const mpd_status status = from.info ? decode(&from, decoding) : MPD_OUT_OF_MEMORY(error);
    png_destroy_read_struct(&from.png, &from.info, NULL);
    return status;
}
