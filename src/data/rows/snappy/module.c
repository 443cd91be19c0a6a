#include "src/data/rows/snappy/module.h"

__attribute__((visibility("default"))) const mpd_snappy_module mpd_snappy_calls = {snappy_uncompress};
