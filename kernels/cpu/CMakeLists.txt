target_sources(mpd_kernels PRIVATE device.c memory.c processor.c threads.c)
target_link_libraries(mpd_kernels PRIVATE OpenMP::OpenMP_C Threads::Threads)

# The kernels in simd/ are compiled once for each instruction set, with the flags that follow its name.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.c)
function(mpdist_instruction_set name)
  add_library(mpd_cpu_${name} OBJECT ${simd_sources})
  target_compile_definitions(mpd_cpu_${name} PRIVATE MPD_SET=${name} MPD_SET_HEADER="kernels/cpu/simd/${name}.h")
  target_compile_options(mpd_cpu_${name} PRIVATE -fno-math-errno ${ARGN})
  target_sources(mpd_kernels PRIVATE $<TARGET_OBJECTS:mpd_cpu_${name}>)
endfunction()

mpdist_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  mpdist_instruction_set(avx2 -mavx2 -mfma -mf16c)
  mpdist_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
