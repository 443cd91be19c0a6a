# Finds the CUDA Toolkit and NCCL. Sets MPDIST_HAVE_CUDA and MPDIST_HAVE_NCCL, and defines NCCL::nccl.
set(MPDIST_HAVE_CUDA OFF)
set(MPDIST_HAVE_NCCL OFF)

# The GPUs of this host, if nvcc knows them all. Otherwise machine code for sm_80 to sm_89 and for sm_90,
# and PTX, which the driver compiles on first use, for sm_75 and for everything newer.
function(mpdist_default_architectures nvcc result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET TIMEOUT 20)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]\n" present "${capabilities}")
  string(REGEX REPLACE "[.\n]" "" present "${present}")
  list(REMOVE_DUPLICATES present)
  foreach(architecture ${present})
    if(architecture LESS 75 OR NOT known MATCHES "sm_${architecture}\n")
      set(present "")
    endif()
  endforeach()
  if(NOT present)
    set(present 75-virtual 80-real 90)
  endif()
  set(${result} ${present} PARENT_SCOPE)
endfunction()

# Records the folders of these libraries in a module, built or installed, since the loader often does not know a
# toolkit's. CMake alone would leave out those that nvcc searches when it links.
function(mpdist_runpath module)
  list(TRANSFORM ARGN REPLACE "/[^/]+$" "" OUTPUT_VARIABLE folders)
  set_target_properties(${module} PROPERTIES INSTALL_RPATH "${folders}" BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# Many installations leave nvcc off the PATH.
if(CMAKE_CUDA_COMPILER)
  set(MPDIST_NVCC ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  set(MPDIST_NVCC $ENV{CUDACXX})
else()
  find_program(MPDIST_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
endif()
if(NOT MPDIST_NVCC)
  message(STATUS "No nvcc on the PATH or in /usr/local/cuda: building without CUDA and NCCL")
  return()
endif()

execute_process(COMMAND ${MPDIST_NVCC} --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
if(NOT nvcc_banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
  message(STATUS "${MPDIST_NVCC} is not from CUDA 12 or newer: building without CUDA and NCCL")
  return()
endif()

# A CUDA Toolkit refuses a host compiler that is newer than itself; that should not stop a CPU build.
if(NOT CMAKE_CUDA_COMPILER)
  set(host_compiler "")
  if(CMAKE_CUDA_HOST_COMPILER)
    set(host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  elseif(DEFINED ENV{CUDAHOSTCXX})
    set(host_compiler -ccbin $ENV{CUDAHOSTCXX})
  endif()
  execute_process(COMMAND ${MPDIST_NVCC} ${host_compiler} -x cu -c /dev/null -o CMakeFiles/nvcc_works.o
                  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE nvcc_failed ERROR_VARIABLE nvcc_says)
  if(nvcc_failed)
    message(WARNING "${MPDIST_NVCC} cannot compile: building without CUDA and NCCL. "
                    "CUDAHOSTCXX chooses another C++ compiler for it.\n${nvcc_says}")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${MPDIST_NVCC} CACHE FILEPATH "CUDA compiler" FORCE)
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  mpdist_default_architectures(${MPDIST_NVCC} architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPUs to build for" FORCE)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared) # one runtime for both modules, which share streams
enable_language(CUDA)
find_package(CUDAToolkit)
if(NOT TARGET CUDA::cudart OR NOT TARGET CUDA::cublasLt)
  message(STATUS "The CUDA Toolkit lacks cudart or cuBLASLt: building without CUDA and NCCL")
  return()
endif()
set(MPDIST_HAVE_CUDA ON)
message(STATUS "Building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME
             ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "No NCCL (NCCL_ROOT names its folder): building without it; GPUs will need comm.backend=mpi")
  return()
endif()
add_library(NCCL::nccl UNKNOWN IMPORTED)
set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR} INTERFACE_LINK_LIBRARIES CUDA::cudart)
set(MPDIST_HAVE_NCCL ON)
message(STATUS "Building with NCCL: ${NCCL_LIBRARY}")
