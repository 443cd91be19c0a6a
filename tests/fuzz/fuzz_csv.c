/* A CSV or TSV file. words: src/data/rows/spelling.c */
#include "tests/fuzz/rows.h"

void fuzz_one(fuzz_bytes input) {
    fuzz_rows("data.csv", input);
}
