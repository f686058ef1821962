# The CUDA module's own sources, built by the host's compilers against a test double of CUDA. It
# lands in double/, where only STATEDICT_CUDA_MODULE leads.

# Sanitizers need both compilers to be of one family.
if(CMAKE_C_COMPILER_ID STREQUAL "Clang" AND NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  string(REGEX REPLACE "clang([^/]*)$" "clang++\\1" sibling ${CMAKE_C_COMPILER})
  if(sibling MATCHES "clang\\+\\+" AND EXISTS ${sibling})
    set(ENV{CXX} ${sibling})
  endif()
endif()
enable_language(CXX)

add_library(cuda_double SHARED double/blas.c double/devices.c double/memory.c
  double/precisions.c double/streams.c)
target_include_directories(cuda_double PUBLIC double/include)
target_link_libraries(cuda_double PRIVATE Threads::Threads m)

file(GLOB module_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.c)
add_library(statedict_cuda_double MODULE ${module_sources} double/kernels.cpp)
target_include_directories(statedict_cuda_double PRIVATE
  ../../kernels ../../libstatedict/include ../../libstatedict/src)
target_link_libraries(statedict_cuda_double PRIVATE cuda_double Threads::Threads m ${CMAKE_DL_LIBS})
target_compile_definitions(statedict_cuda_double PRIVATE
  SD_DRIVER_LIBRARY="$<TARGET_SONAME_FILE_NAME:cuda_double>"
  SD_BLAS_LIBRARIES="$<TARGET_SONAME_FILE_NAME:cuda_double>")
list(APPEND c_options -Wno-unknown-pragmas)
list(FILTER c_options EXCLUDE REGEX "prototypes$")
if(STATEDICT_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # These need a part of the sanitizer's runtime that C programs lack.
  list(APPEND c_options -fno-sanitize=function,vptr)
endif()
target_compile_options(statedict_cuda_double PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${c_options}>")
set_target_properties(statedict_cuda_double PROPERTIES
  OUTPUT_NAME statedict-cuda
  CXX_STANDARD 17
  CXX_VISIBILITY_PRESET hidden)
set_target_properties(cuda_double statedict_cuda_double PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/double)

# Adds NAME from SOURCE, for a module and the runtime that goes with it. Both reach internals.
function(add_gpu_program name source module runtime)
  add_executable(${name} ${source} ${ARGN})
  target_include_directories(${name} PRIVATE ../../libstatedict/src)
  get_target_property(folder ${module} LIBRARY_OUTPUT_DIRECTORY)
  if(STATEDICT_PORTABLE) # the kit has the layout of the build, and runs from its top
    file(RELATIVE_PATH folder ${PROJECT_BINARY_DIR} ${folder})
  endif()
  target_compile_definitions(${name} PRIVATE MODULE="${folder}/libstatedict-cuda.so")
  target_link_libraries(${name} PRIVATE statedict_static statedict_dependencies ${runtime})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(${name} ${module})
endfunction()

function(add_gpu_suite name source module runtime)
  add_gpu_program(${name} ${source} ${module} ${runtime} gpu_support.c)
  target_link_libraries(${name} PRIVATE statedict_test_support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_gpu_suite(test_device_double test_device.c statedict_cuda_double cuda_double)
add_gpu_suite(test_device_scenes test_scenes.c statedict_cuda_double cuda_double)
add_gpu_suite(test_double_itself test_double.c statedict_cuda_double cuda_double)
add_gpu_program(bench_gpu_double bench_gpu.c statedict_cuda_double cuda_double)

if(TARGET statedict_cuda)
  find_package(CUDAToolkit REQUIRED)
  add_gpu_suite(test_device_real test_device.c statedict_cuda CUDA::cudart_static)
  add_gpu_program(bench_gpu_real bench_gpu.c statedict_cuda CUDA::cudart_static)
  # The driver maps memory where AddressSanitizer keeps a gap.
  set_tests_properties(test_device_real PROPERTIES
    ENVIRONMENT ASAN_OPTIONS=protect_shadow_gap=0:detect_leaks=0)
endif()

if(STATEDICT_PORTABLE)
  target_link_options(statedict_cuda_double PRIVATE -static-libstdc++ -static-libgcc)
  add_custom_target(gpu_kit
    COMMAND ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Dbuild=${PROJECT_BINARY_DIR}
      -Dcuda_runtime=${CUDA_cudart_static_LIBRARY} -P ${PROJECT_SOURCE_DIR}/cmake/gpu_kit.cmake)
  add_dependencies(gpu_kit test_device_real test_device_double bench_gpu_real bench_gpu_double
    statedict_python)
endif()
