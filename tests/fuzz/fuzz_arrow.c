/* An Arrow stream or file. words: src/data/rows/arrow.c */
#include "tests/fuzz/rows.h"

void fuzz_one(fuzz_bytes input) {
    fuzz_rows("data.arrow", input);
}
