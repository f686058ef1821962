# Gathers the GPU kit in ${build}/gpu-kit. It has the layout of the source and of the build at once,
# so the tests find their files as they always do.

cmake_policy(VERSION 3.18)
set(kit ${build}/gpu-kit)
file(REMOVE_RECURSE ${kit})

function(gather from)
  list(TRANSFORM ARGN PREPEND ${from}/)
  file(GLOB_RECURSE files RELATIVE ${from} ${ARGN})
  list(FILTER files EXCLUDE REGEX "__pycache__|CMakeFiles")
  foreach(file ${files})
    configure_file(${from}/${file} ${kit}/${file} COPYONLY)
  endforeach()
endfunction()

gather(${source} fixtures/* tests/gpu/bench_gpu.py tests/python/helpers/* tests/python/device/*
  tests/python/replica/*)
gather(${build} bin/* lib/libstatedict.so.0 lib/libstatedict-cuda.so python/* share/*
  tests/gpu/double/*.so tests/gpu/test_device_* tests/gpu/bench_gpu_*)
file(COPY ${source}/LICENSE ${source}/pyproject.toml DESTINATION ${kit})
configure_file(${source}/tests/gpu/run.sh ${kit}/run COPYONLY)
file(STRINGS ${build}/CMakeCache.txt settings REGEX "^STATEDICT_(SANITIZE|POSIX):")
list(JOIN settings "\n" settings)
file(WRITE ${kit}/CMakeCache.txt "${settings}\n")

set(portable ON)
set(libraries ${kit}/lib)
set(needing ${build}/lib/libstatedict.so.0 ${build}/tests/gpu/test_device_real)
file(GLOB programs ${kit}/bin/* ${kit}/python/statedict/*.so ${kit}/tests/gpu/*_real
  ${kit}/tests/gpu/*_double ${kit}/tests/gpu/double/*.so)
include(${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
