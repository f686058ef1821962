# Where things are installed. All paths between them are relative, so an installation can move.

if(SKBUILD)
  # pip puts a wheel's scripts in PREFIX/bin and its data under PREFIX. The libraries lie in the
  # package, so that it can be imported from wherever it is.
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_LIBDIR statedict/lib)
  set(CMAKE_INSTALL_DATAROOTDIR ${SKBUILD_DATA_DIR}/share)
endif()
include(GNUInstallDirs)

set(own_folder "$ORIGIN")
if(APPLE)
  set(own_folder @loader_path)
endif()
if(SKBUILD)
  # The tools are plain programs, so they look wherever pip may have put the package: beside bin
  # with --target, and else in a folder that depends on Python's version and the distribution.
  set(bin_to_lib ../statedict/lib ../lib/python/statedict/lib)
  foreach(minor RANGE 9 24)
    foreach(site lib/python3.${minor}/site lib64/python3.${minor}/site lib/python3.${minor}/dist)
      list(APPEND bin_to_lib ../${site}-packages/statedict/lib)
    endforeach()
  endforeach()
  set(recipe_folder statedict/share/statedict/recipes)
else()
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(recipe_folder ${CMAKE_INSTALL_DATADIR}/statedict/recipes)
endif()
list(TRANSFORM bin_to_lib PREPEND "${own_folder}/" OUTPUT_VARIABLE CMAKE_INSTALL_RPATH)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# Every installed binary needs this. CMake would leave room for the installed search path by padding
# the one in the build tree with empty entries, and those stand for the current folder: a tool run
# among downloaded files would load libraries from there. A wheel's build tree is never used so.
function(statedict_link_as_installed target)
  if(SKBUILD)
    return()
  endif()
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH_USE_LINK_PATH ON)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${own_folder}/../lib")
  endif()
endfunction()
