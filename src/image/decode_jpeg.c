/* libjpeg reports failure by longjmp, so all that must outlive one lies in a `reader`. */
#include "kernels/scalar.h"
#include "src/base/files.h"
#include "src/image/decoder.h"
#include "src/image/exif.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    /* The DCT's own scaling aliases, so it leaves this much to the filter that follows. */
    LEFT_TO_THE_FILTER = 2,
    /* Huffman codes spend at least a bit on a block of 64 pixels. The rest is margin. */
    MOST_PIXELS_A_BYTE = 2048,
    MARKER_START = 0xff,
};

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_source_mgr input;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    mpd_image_reader *source;
    int64_t supplied; /* the offset at which `input` ends */
    bool has_exif;
    mpd_decoding *decoding;
    mpd_status status;
    mpd_error *error;
} reader;

static int64_t offset_of(const reader *from) {
    return from->supplied - (int64_t)from->input.bytes_in_buffer;
}

static void require(reader *from, mpd_status status) {
    from->status = status;
    if (status != MPD_OK)
        longjmp(from->escape, 1);
}

static mpd_status refuse(const reader *from, const char *cause) {
    return MPD_FAIL(from->error, MPD_BAD_INPUT,
                    "%s is a damaged or unsupported JPEG file, near byte %lld: %s", from->source->path,
                    (long long)offset_of(from), cause);
}

static void fail(j_common_ptr jpeg) {
    reader *from = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    require(from,
            jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? MPD_OUT_OF_MEMORY(from->error) : refuse(from, cause));
}

/* Some cameras fill a scan up with zeros. Anything else that is left of one means that it was misread.
 * libjpeg stands before the marker that follows, or after its first byte if a block ended there. */
static bool follows_padding(const reader *from, int64_t bytes) {
    const mpd_image_reader *source = from->source;
    unsigned char last[64];
    static const unsigned char zeros[sizeof last];
    bytes = mpd_min(bytes, sizeof last - 1);
    if (mpd_file_read_at(source->descriptor, source->path, offset_of(from) - bytes - 1, last, bytes + 1,
                         from->error) != MPD_OK)
        return false;
    return memcmp(last[bytes] == MARKER_START ? last : last + 1, zeros, (size_t)bytes) == 0;
}

/* After a warning libjpeg makes pixels up, so all are failures but those that leave the pixels whole. */
static void warn(j_common_ptr jpeg, int level) {
    reader *from = jpeg->client_data;
    const int code = jpeg->err->msg_code;
    if (level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL)
        return;
    if (code == JWRN_EXTRANEOUS_DATA && from->jpeg.input_scan_number == 0)
        from->decoding->is_untidy = true;
    else if (code != JWRN_EXTRANEOUS_DATA || !follows_padding(from, (unsigned)jpeg->err->msg_parm.i[0]))
        fail(jpeg);
}

/* Each scan may take a pass over the image for a few bytes of the file. */
static void limit_scans(j_common_ptr jpeg) {
    reader *from = jpeg->client_data;
    if (from->jpeg.input_scan_number > MPD_JPEG_MAX_SCANS)
        require(from, MPD_FAIL(from->error, MPD_BAD_INPUT, "%s has over %d scans, the limit for a JPEG file",
                               from->source->path, MPD_JPEG_MAX_SCANS));
}

static boolean supply(j_decompress_ptr jpeg) {
    reader *from = jpeg->client_data;
    int64_t bytes = 0;
    require(from, mpd_image_reader_view(from->source, from->supplied, &from->input.next_input_byte, &bytes,
                                        from->error));
    from->input.bytes_in_buffer = (size_t)bytes;
    from->supplied += bytes;
    return TRUE;
}

static void seek(reader *from, int64_t offset) {
    from->supplied = offset;
    from->input.bytes_in_buffer = 0;
}

static void skip(j_decompress_ptr jpeg, long bytes) {
    seek(jpeg->client_data, offset_of(jpeg->client_data) + mpd_max(bytes, 0));
}

static void do_nothing(j_decompress_ptr jpeg) {
    (void)jpeg;
}

/* An APP1 segment is its length, which counts itself, and then EXIF or something else. */
static boolean read_app1(j_decompress_ptr jpeg) {
    static const char magic[6] = "Exif";
    reader *from = jpeg->client_data;
    const int64_t start = offset_of(from) + 2;
    unsigned char segment[UINT16_MAX];
    require(from, mpd_image_reader_copy(from->source, start - 2, segment, 2, from->error));
    const int64_t bytes = mpd_max((segment[0] << 8 | segment[1]) - 2, 0);
    if (!from->has_exif && jpeg->input_scan_number == 0 && bytes >= (int64_t)sizeof magic) {
        require(from, mpd_image_reader_copy(from->source, start, segment, bytes, from->error));
        from->has_exif = memcmp(segment, magic, sizeof magic) == 0;
        if (from->has_exif)
            from->decoding->image.orientation =
                mpd_exif_orientation(segment + sizeof magic, bytes - (int64_t)sizeof magic);
    }
    seek(from, start + bytes);
    return TRUE;
}

static mpd_status read_header(reader *from) {
    j_decompress_ptr jpeg = &from->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->src = &from->input;
    jpeg->progress = &from->progress;
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, read_app1);
    from->decoding->image.orientation = MPD_UPRIGHT;
    (void)jpeg_read_header(jpeg, TRUE);
    const mpd_image_size size = {jpeg->image_height, jpeg->image_width, jpeg->num_components == 1 ? 1 : 3};
    MPD_TRY(mpd_image_check_size(from->source->path, size, from->error));
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return refuse(from, "it is not grey, RGB or CMYK");
    if (!jpeg->arith_code && size.height * size.width / MOST_PIXELS_A_BYTE > from->source->bytes)
        return refuse(from, "the file is too short for the size in its header");
    from->decoding->image.size = size;
    return MPD_OK;
}

static unsigned choose_divisor(mpd_image_size size, mpd_image_size wanted) {
    const int64_t most = mpd_min(size.height / wanted.height, size.width / wanted.width) / LEFT_TO_THE_FILTER;
    return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
}

/* In place, so from the front. The values are what the ink leaves, as Adobe has it. Pillow takes them so even
 * in a file that has lost Adobe's marker. */
static void cmyk_to_rgb(uint8_t *values, int64_t pixels) {
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const int light = values[4 * pixel + 3];
        for (int channel = 0; channel < 3; channel++)
            values[3 * pixel + channel] =
                (uint8_t)((values[4 * pixel + channel] * light + UINT8_MAX / 2) / UINT8_MAX);
    }
}

static mpd_status read_pixels(reader *from) {
    j_decompress_ptr jpeg = &from->jpeg;
    mpd_image *image = &from->decoding->image;
    const mpd_image_size wanted =
        mpd_oriented_size(from->decoding->wanted, from->decoding->image.orientation);
    const unsigned divisor = choose_divisor(image->size, wanted);
    jpeg->scale_num = 1;
    jpeg->scale_denom = divisor;
    if (wanted.channels == 1 && jpeg->jpeg_color_space == JCS_YCbCr)
        jpeg->out_color_space = JCS_GRAYSCALE;
    (void)jpeg_start_decompress(jpeg);
    const size_t row_bytes = (size_t)jpeg->output_width * (size_t)jpeg->output_components;
    *image = (mpd_image){
        .size = {jpeg->output_height, jpeg->output_width, mpd_min(jpeg->output_components, 3)},
        .values = malloc(jpeg->output_height * row_bytes),
        .orientation = image->orientation,
        .surplus_height = jpeg->output_height - (double)jpeg->image_height / divisor,
        .surplus_width = jpeg->output_width - (double)jpeg->image_width / divisor,
    };
    if (!image->values)
        return MPD_OUT_OF_MEMORY(from->error);
    do {
        JSAMPROW row = (JSAMPROW)image->values + jpeg->output_scanline * row_bytes;
        (void)jpeg_read_scanlines(jpeg, &row, 1);
    } while (jpeg->output_scanline < jpeg->output_height);
    if (jpeg->out_color_space == JCS_CMYK)
        cmyk_to_rgb(image->values, image->size.height * image->size.width);
    (void)jpeg_finish_decompress(jpeg);
    return MPD_OK;
}

static mpd_status decode(reader *from) {
    if (setjmp(from->escape))
        return from->status;
    MPD_TRY(read_header(from));
    return from->decoding->header_only ? MPD_OK : read_pixels(from);
}

mpd_status mpd_jpeg_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error) {
    reader from = {
        .input = {.init_source = do_nothing,
                  .fill_input_buffer = supply,
                  .skip_input_data = skip,
                  .resync_to_restart = jpeg_resync_to_restart,
                  .term_source = do_nothing},
        .progress = {.progress_monitor = limit_scans},
        .source = source,
        .decoding = decoding,
        .error = error,
    };
    from.jpeg.client_data = &from;
    from.jpeg.err = jpeg_std_error(&from.errors);
    from.errors.error_exit = fail;
    from.errors.emit_message = warn;
    const mpd_status status = decode(&from);
    jpeg_destroy_decompress(&from.jpeg);
    return status;
}
