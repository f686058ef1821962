# Each sd-*.c here is a tool that runs on MPI. Only these link it, so the others start anywhere.

set(STATEDICT_MPI AUTO CACHE STRING "Build the tools for MPI: AUTO, ON or OFF")
set_property(CACHE STATEDICT_MPI PROPERTY STRINGS AUTO ON OFF)
if(NOT STATEDICT_MPI)
  return()
elseif(STATEDICT_MPI STREQUAL "AUTO")
  find_package(MPI 3.0 QUIET COMPONENTS C)
else()
  find_package(MPI 3.0 REQUIRED COMPONENTS C)
endif()
if(NOT MPI_C_FOUND)
  message(STATUS "MPI tools: not built, since no MPI 3.0 or later was found")
  return()
endif()

add_library(statedict_mpi_job STATIC job.c waiting.c)
target_link_libraries(statedict_mpi_job PUBLIC statedict_front_end MPI::MPI_C)

file(GLOB tool_sources CONFIGURE_DEPENDS sd-*.c)
foreach(source ${tool_sources})
  get_filename_component(tool ${source} NAME_WE)
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE statedict_mpi_job)
  # A cluster's MPI is seldom on the loader's search path.
  set_target_properties(${tool} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  statedict_install_tool(${tool} mpi)
endforeach()
