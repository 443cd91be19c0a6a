/* PNG, JPEG and WebP files of every kind, made for the tests. */
#ifndef MPD_TEST_IMAGE_SUPPORT_H
#define MPD_TEST_IMAGE_SUPPORT_H

#include "src/image/image.h"
#include "tests/unit/data_support.h"

#include <jpeglib.h>
#include <png.h>
#include <webp/encode.h>

typedef struct {
    unsigned char bytes[1 << 16];
    int64_t count;
} file_bytes;

static inline const char *save(const char *name, const file_bytes *file) {
    return test_file(name, file->bytes, file->count);
}

static inline void insert(file_bytes *file, int64_t at, const void *bytes, int64_t count) {
    CU_ASSERT_FATAL(file->count + count <= (int64_t)sizeof file->bytes);
    memmove(file->bytes + at + count, file->bytes + at, (size_t)(file->count - at));
    memcpy(file->bytes + at, bytes, (size_t)count);
    file->count += count;
}

static inline void append_to_png(png_structp png, png_bytep bytes, size_t count) {
    file_bytes *file = png_get_io_ptr(png);
    insert(file, file->count, bytes, (int64_t)count);
}

typedef struct {
    int height, width, type, depth;
    bool is_interlaced;
    const void *rows; /* a byte a value, or two, big-endian */
    const png_color *palette;
    int colours;
    const char *exif;
    unsigned exif_bytes;
} png_recipe;

/* The first colour of a palette is transparent. */
static inline file_bytes make_png(png_recipe recipe) {
    file_bytes file = {0};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &file, append_to_png, NULL);
    png_set_IHDR(png, info, (png_uint_32)recipe.width, (png_uint_32)recipe.height, recipe.depth, recipe.type,
                 recipe.is_interlaced, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (recipe.palette) {
        png_set_PLTE(png, info, recipe.palette, recipe.colours);
        png_set_tRNS(png, info, (png_byte[]){0}, 1, NULL);
    }
    if (recipe.exif)
        png_set_eXIf_1(png, info, recipe.exif_bytes, (png_bytep)recipe.exif);
    png_write_info(png, info);
    png_set_packing(png);
    const size_t row_bytes =
        (size_t)recipe.width * png_get_channels(png, info) * (recipe.depth == 16 ? 2 : 1);
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--)
        for (size_t y = 0; y < (size_t)recipe.height; y++)
            png_write_row(png, (png_const_bytep)recipe.rows + y * row_bytes);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    return file;
}

/* `stored` is the file's colour space. Four channels are CMYK as Adobe keeps it, 255 for no ink. */
static inline file_bytes make_jpeg(const uint8_t *pixels, mpd_image_size size, J_COLOR_SPACE stored,
                                   bool is_progressive) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *bytes = NULL;
    unsigned long count = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &count);
    jpeg.image_height = (JDIMENSION)size.height;
    jpeg.image_width = (JDIMENSION)size.width;
    jpeg.input_components = (int)size.channels;
    jpeg.in_color_space = size.channels == 1 ? JCS_GRAYSCALE : size.channels == 3 ? JCS_RGB : JCS_CMYK;
    jpeg_set_defaults(&jpeg);
    jpeg_set_colorspace(&jpeg, stored);
    jpeg_set_quality(&jpeg, 100, TRUE);
    if (is_progressive)
        jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (int64_t y = 0; y < size.height; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){(JSAMPROW)pixels + y * size.width * size.channels}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    file_bytes file = {0};
    insert(&file, 0, bytes, (int64_t)count);
    free(bytes);
    return file;
}

static inline file_bytes make_webp(const uint8_t *rgba, int height, int width, bool is_lossless) {
    uint8_t *bytes = NULL;
    const size_t count = is_lossless ? WebPEncodeLosslessRGBA(rgba, width, height, 4 * width, &bytes)
                                     : WebPEncodeRGBA(rgba, width, height, 4 * width, 100, &bytes);
    file_bytes file = {0};
    insert(&file, 0, bytes, (int64_t)count);
    WebPFree(bytes);
    return file;
}

/* Puts a chunk into a WebP file, and mends the file's length. `count` is even. */
static inline void insert_chunk(file_bytes *file, int64_t at, const char *name, const void *bytes,
                                uint32_t count) {
    insert(file, at, bytes, count);
    insert(file, at, &count, sizeof count);
    insert(file, at, name, 4);
    memcpy(file->bytes + 4, &(uint32_t){(uint32_t)file->count - 8}, 4);
}

#endif
