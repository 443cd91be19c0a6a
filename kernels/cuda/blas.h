/* cuBLASLt's heuristic and launch, in the terms of product.h. algorithms.c chooses among what they offer. */
#ifndef MPD_CUDA_BLAS_H
#define MPD_CUDA_BLAS_H

#include "kernels/cuda/product.h"
#include "kernels/cuda/self_check.h"

#include <cublasLt.h>

typedef struct {
    cublasLtMatmulAlgo_t algorithm;
    int64_t workspace_bytes;
    int32_t id, tile, stages, splits, option; /* as cuBLASLt numbers them */
    uint64_t kernel;                          /* a hash of what picks the code, the same at every shape */
} mpd_cublas_candidate;

/* Its exact hash covers all that the candidates depend on. */
mpd_cuda_shape mpd_cublas_shape(const mpd_cuda_product *product, const mpd_cuda_epilogue *epilogue);

/* Lists the heuristic's algorithms, best first, but for those with 16-bit sums or a known defect. Returns how
 * many. */
enum { MPD_CUBLAS_CANDIDATES = 16 };
int mpd_cublas_candidates(mpd_cuda *cuda, cublasLtHandle_t handle, const mpd_cuda_product *product,
                          const mpd_cuda_epilogue *epilogue, mpd_cublas_candidate *candidates);

/* Returns false, having done nothing, if cuBLASLt refuses. Any other failure latches. */
bool mpd_cublas_launch(mpd_cuda *cuda, cublasLtHandle_t handle, const mpd_cuda_product *product,
                       const mpd_cuda_epilogue *epilogue, const mpd_cublas_candidate *candidate);

#endif
