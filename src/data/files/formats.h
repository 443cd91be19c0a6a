/* The headers of array files. Each call checks the file's length against what its header promises. */
#ifndef MPD_FORMATS_H
#define MPD_FORMATS_H

#include "kernels/scalar.h"
#include "src/base/data_file.h"
#include "src/data/files/array.h"

mpd_status mpd_npy_parse(const mpd_file_info *file, mpd_array *array, mpd_error *error);

/* An llm.c shard, Megatron's tokens if an .idx lies beside them, or else nanoGPT's bare 16-bit tokens. */
mpd_status mpd_bin_parse(const mpd_file_info *file, mpd_array *array, mpd_error *error);

enum { MPD_LLMC_HEADER_BYTES = 1024, MPD_LLMC_MAGIC_16 = 20240520, MPD_LLMC_MAGIC_32 = 20240801 };
enum { MPD_LLMC_VERSION_16 = 1, MPD_LLMC_VERSION_32 = 7 };

mpd_status mpd_array_check_length(const mpd_array *array, int64_t file_bytes, mpd_error *error);

#endif
