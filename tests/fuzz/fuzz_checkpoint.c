/* A checkpoint's manifest, then the headers of two ranks' files.
 * words: src/checkpoint/manifest.c src/checkpoint/safetensors.c src/hub/inspection.c src/config/keys.c
 */
#include "tests/fuzz/models.h"

void fuzz_one(fuzz_bytes input) {
    const fuzz_bytes manifest = fuzz_next(&input);
    fuzz_safetensors("rank-00000.safetensors", fuzz_next(&input));
    fuzz_safetensors("rank-00001.safetensors", fuzz_next(&input));
    fuzz_manifest(manifest);
    use_model();
}
