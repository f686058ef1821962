# This folder is also a project of its own, which shows how to link an installed libstatedict.
cmake_minimum_required(VERSION 3.18)
project(statedict_examples LANGUAGES C)

if(NOT TARGET statedict::statedict)
  find_package(statedict 0.1 REQUIRED)
endif()

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE statedict::statedict m)
