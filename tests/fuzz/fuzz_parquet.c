/* A Parquet file. words: src/data/rows/parquet.c src/data/rows/parquet_schema.c */
#include "tests/fuzz/rows.h"

void fuzz_one(fuzz_bytes input) {
    fuzz_rows("data.parquet", input);
}
