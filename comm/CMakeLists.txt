mpdist_library(comm mpd_kernels)
target_link_libraries(mpd_comm PRIVATE MPI::MPI_C OpenMP::OpenMP_C Threads::Threads)

if(MPDIST_HAVE_NCCL)
  add_library(mpdist-nccl MODULE nccl/module.c)
  set_target_properties(mpdist-nccl PROPERTIES PREFIX "")
  target_link_libraries(mpdist-nccl PRIVATE mpd_error NCCL::nccl)
  mpdist_runpath(mpdist-nccl ${NCCL_LIBRARY} ${CUDA_cudart_LIBRARY})
endif()
