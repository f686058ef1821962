# The CUDA back end, a module that the library loads when a cuda device is first asked for.
#
#   -DSTATEDICT_CUDA=OFF             leaves it out; ON makes a missing toolkit an error
#   -DCMAKE_CUDA_ARCHITECTURES=90    builds for one architecture, which is quicker

if(is_top_level)
  set(default AUTO)
else()
  set(default OFF)
endif()
set(STATEDICT_CUDA ${default} CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
set_property(CACHE STATEDICT_CUDA PROPERTY STRINGS AUTO ON OFF)
if(NOT STATEDICT_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.0 QUIET)
if(CUDAToolkit_FOUND AND TARGET CUDA::cublas AND NOT CMAKE_CUDA_COMPILER)
  # This also finds an nvcc that is not on the PATH, and rejects one that refuses the host compiler.
  if(NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER OR NOT TARGET CUDA::cublas)
  set(missing "no working CUDA Toolkit 12.0 or later with cuBLAS was found")
  if(NOT STATEDICT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "STATEDICT_CUDA is ${STATEDICT_CUDA}, but ${missing}")
  endif()
  message(STATUS "CUDA module: not built, since ${missing}")
  return()
endif()

# Machine code for each of these that the toolkit knows, and PTX of the oldest, which the driver
# can compile for any later GPU.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  set(CMAKE_CUDA_ARCHITECTURES 75)
  foreach(architecture 80 86 89 90 100 103 110 120)
    if(known MATCHES "sm_${architecture}\n")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${architecture}-real)
    endif()
  endforeach()
endif()
enable_language(CUDA)
message(STATUS "CUDA module: toolkit ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")

file(GLOB sources CONFIGURE_DEPENDS *.c *.cu)
add_library(statedict_cuda MODULE ${sources})
target_include_directories(statedict_cuda PRIVATE ../libstatedict/include ../libstatedict/src)
target_include_directories(statedict_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(statedict_cuda PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})

# The runtime is linked statically and hidden, so a caller's own copy of it shares no state with us.
target_link_options(statedict_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
set_target_properties(statedict_cuda PROPERTIES
  OUTPUT_NAME statedict-cuda
  CUDA_RUNTIME_LIBRARY Static
  CUDA_STANDARD 17
  CUDA_VISIBILITY_PRESET hidden
  LINKER_LANGUAGE C
  INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
if(SKBUILD)
  # PyTorch's wheels bring cuBLAS along, in these folders beside our package.
  set_target_properties(statedict_cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cublas/lib")
endif()

# Without fused multiply-adds the kernels round as the host does, which the replica check relies on.
# The rest leaves no need for the C++ library.
set(cuda_options --fmad=false -lineinfo -Xcompiler=-fno-threadsafe-statics,-fno-exceptions)
if(STATEDICT_WERROR)
  list(APPEND cuda_options --Werror=all-warnings)
endif()
target_compile_options(statedict_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

set_target_properties(statedict_cuda PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS statedict_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
