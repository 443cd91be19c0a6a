/* A WebP file is a RIFF container: "RIFF", the length of the rest, "WEBP", and chunks. Of an animation, the
 * first frame is read. */
#include "kernels/scalar.h"
#include "src/image/decoder.h"
#include "src/image/exif.h"

#include <errno.h>
#include <stdlib.h>
#include <webp/demux.h>

/* The first HEADER_BYTES give the size. If the first chunk is VP8X, its flags say which others follow. */
enum { LENGTH_AT = 4, RIFF_BYTES = 8, CHUNK_AT = 12, FLAGS_AT = 20, HEADER_BYTES = 30 };

static mpd_status refuse(const mpd_image_reader *source, const char *part, mpd_error *error) {
    return MPD_FAIL(error, MPD_BAD_INPUT, "%s is a damaged WebP file: its %s cannot be read", source->path,
                    part);
}

static int orientation_of(const WebPDemuxer *chunks) {
    static const char magic[6] = "Exif"; /* some writers keep JPEG's prefix */
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        return MPD_UPRIGHT;
    const WebPData data = exif.chunk;
    WebPDemuxReleaseChunkIterator(&exif);
    const size_t prefix =
        data.size >= sizeof magic && memcmp(data.bytes, magic, sizeof magic) == 0 ? sizeof magic : 0;
    return mpd_exif_orientation(data.bytes + prefix, (int64_t)(data.size - prefix));
}

/* A frame may cover only part of the canvas. The rest is transparent. */
static mpd_status read_pixels(const mpd_image_reader *source, const WebPDemuxer *chunks, mpd_image *image,
                              mpd_error *error) {
    const int64_t pixels = image->size.height * image->size.width;
    WebPDecoderConfig config;
    WebPIterator frame;
    image->values = calloc((size_t)pixels, 4);
    if (!image->values)
        return MPD_OUT_OF_MEMORY(error);
    if (!WebPInitDecoderConfig(&config) || !WebPDemuxGetFrame(chunks, 1, &frame))
        return refuse(source, "first frame", error);
    const int64_t first = frame.y_offset * image->size.width + frame.x_offset;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){(uint8_t *)image->values + 4 * first, 4 * (int)image->size.width,
                                            4 * (size_t)(pixels - first)};
    const VP8StatusCode code = WebPDecode(frame.fragment.bytes, frame.fragment.size, &config);
    WebPDemuxReleaseIterator(&frame);
    if (code != VP8_STATUS_OK)
        return errno == ENOMEM ? MPD_OUT_OF_MEMORY(error) : refuse(source, "pixels", error);
    mpd_flatten_alpha(image->values, pixels, 3);
    return MPD_OK;
}

static mpd_status read_chunks(const mpd_image_reader *source, WebPData file, mpd_decoding *decoding,
                              mpd_error *error) {
    errno = 0; /* libwebp does not always tell a failed allocation from damage */
    WebPDemuxer *chunks = WebPDemux(&file);
    if (!chunks)
        return errno == ENOMEM ? MPD_OUT_OF_MEMORY(error) : refuse(source, "chunks", error);
    decoding->image.orientation = orientation_of(chunks);
    const mpd_status status =
        decoding->header_only ? MPD_OK : read_pixels(source, chunks, &decoding->image, error);
    WebPDemuxDelete(chunks);
    return status;
}

mpd_status mpd_webp_decode(mpd_image_reader *source, mpd_decoding *decoding, mpd_error *error) {
    unsigned char header[HEADER_BYTES] = {0}, last;
    uint32_t length;
    MPD_TRY(mpd_image_reader_copy(source, 0, header, mpd_min(source->bytes, sizeof header), error));
    memcpy(&length, header + LENGTH_AT, sizeof length);
    const int64_t bytes = RIFF_BYTES + (int64_t)length;
    MPD_TRY(mpd_image_reader_copy(source, bytes - 1, &last, 1, error)); /* fails if the file is cut off */
    WebPBitstreamFeatures features;
    if (memcmp(header, "RIFF", 4) != 0 || WebPGetFeatures(header, sizeof header, &features) != VP8_STATUS_OK)
        return refuse(source, "header", error);
    decoding->image.size = (mpd_image_size){features.height, features.width, 3};
    MPD_TRY(mpd_image_check_size(source->path, decoding->image.size, error));
    const bool has_exif = memcmp(header + CHUNK_AT, "VP8X", 4) == 0 && (header[FLAGS_AT] & EXIF_FLAG);
    if (decoding->header_only && !has_exif)
        return MPD_OK;
    uint8_t *file = malloc((size_t)bytes);
    mpd_status status =
        file ? mpd_image_reader_copy(source, 0, file, bytes, error) : MPD_OUT_OF_MEMORY(error);
    if (status == MPD_OK)
        status = read_chunks(source, (WebPData){file, (size_t)bytes}, decoding, error);
    free(file);
    return status;
}
