# Where things are installed. All paths between them are relative, so an installation can move.

if(SKBUILD)
  # pip puts a wheel's scripts in PREFIX/bin and its data under PREFIX.
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_LIBDIR ${SKBUILD_DATA_DIR}/lib/statedict)
  set(CMAKE_INSTALL_DATAROOTDIR ${SKBUILD_DATA_DIR}/share)
endif()
include(GNUInstallDirs)

if(SKBUILD)
  set(bin_to_lib ../lib/statedict)
  # Unlike a RUNPATH, an RPATH also serves the libraries that the bundled ones need.
  add_link_options(LINKER:--disable-new-dtags)
else()
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
set(own_folder "$ORIGIN")
if(APPLE)
  set(own_folder @loader_path)
endif()
set(CMAKE_INSTALL_RPATH "${own_folder}/${bin_to_lib}")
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
