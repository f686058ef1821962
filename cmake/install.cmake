# Installs the library and its manual. The tools and modules install themselves.

include(cmake/manual.cmake)

# The library finds these from its own place, in the build tree too.
file(GLOB recipes CONFIGURE_DEPENDS recipes/*.json)
foreach(recipe ${recipes})
  get_filename_component(name ${recipe} NAME)
  configure_file(${recipe} share/statedict/recipes/${name} COPYONLY)
endforeach()
install(FILES ${recipes} DESTINATION ${recipe_folder})

if(SKBUILD)
  # A wheel cannot hold symbolic links, so the library has just the one name.
  set_target_properties(statedict PROPERTIES VERSION ${PROJECT_VERSION_MAJOR})
  install(TARGETS statedict LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
  install(CODE "
    set(needing \"$<TARGET_FILE:statedict>\")
    set(libraries \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}\")
    file(GLOB programs \"${CMAKE_INSTALL_BINDIR}/*\" \"\${libraries}/../*.so\")
    set(cuda_runtime \"${CUDA_cudart_static_LIBRARY}\")
    set(portable \"${STATEDICT_PORTABLE}\")
    include(\"${PROJECT_SOURCE_DIR}/cmake/bundle.cmake\")")
  return()
endif()

install(TARGETS statedict statedict_static EXPORT statedict
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY libstatedict/include/statedict TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/statedict)
write_basic_package_version_file(statedict-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT statedict NAMESPACE statedict:: FILE statedict-config.cmake
  DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/statedict-config-version.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN statedict_link_flags " " pc_private_libraries)
configure_file(cmake/statedict.pc.in statedict.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/statedict.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(is_top_level)
  include(cmake/deb.cmake)
endif()
