# The CUDA module's own sources, built by the host's compilers against a test double of CUDA. It
# lands in double/, where only STATEDICT_CUDA_MODULE leads.
enable_language(CXX)

add_library(cuda_double SHARED double/blas.c double/devices.c double/memory.c double/streams.c)
target_include_directories(cuda_double PUBLIC double/include)
target_link_libraries(cuda_double PRIVATE Threads::Threads)

file(GLOB module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.c)
add_library(statedict_cuda_double MODULE ${module_sources} double/kernels.cpp)
target_include_directories(statedict_cuda_double PRIVATE
  ../../kernels ../../libstatedict/include ../../libstatedict/src)
target_link_libraries(statedict_cuda_double PRIVATE cuda_double Threads::Threads m)
list(FILTER c_options EXCLUDE REGEX "prototypes$")
target_compile_options(statedict_cuda_double PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${c_options}>")
set_target_properties(statedict_cuda_double PROPERTIES
  OUTPUT_NAME statedict-cuda
  CXX_STANDARD 17
  CXX_VISIBILITY_PRESET hidden)
set_target_properties(cuda_double statedict_cuda_double PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/double)
