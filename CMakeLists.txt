cmake_minimum_required(VERSION 3.18)

file(STRINGS libstatedict/include/statedict/core.h version_lines REGEX "^#define SD_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(statedict
  VERSION ${version}
  DESCRIPTION "Read, fix and compare PyTorch checkpoints without Python"
  LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(STATEDICT_TOOLS "Build the command-line tools" ${is_top_level})
option(STATEDICT_PYTHON "Build the Python package" OFF)
option(STATEDICT_TESTS "Build the tests and examples" OFF)
option(STATEDICT_PORTABLE "Leave no path of this machine in a wheel or the GPU kit" OFF)
option(STATEDICT_WERROR "Treat compiler warnings as errors" OFF)
string(COMPARE NOTEQUAL "${CMAKE_SYSTEM_NAME}" Linux is_not_linux)
option(STATEDICT_POSIX "Use plain POSIX calls in place of Linux's fast ones" ${is_not_linux})
set(STATEDICT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(is_top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/layout.cmake)
include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(libstatedict)
add_subdirectory(kernels)
if(STATEDICT_PYTHON OR STATEDICT_TESTS OR SKBUILD)
  add_subdirectory(libstatedict/python)
endif()
if(STATEDICT_TOOLS OR STATEDICT_TESTS)
  add_subdirectory(tools)
endif()
if(STATEDICT_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
include(cmake/install.cmake)
