# `cpack` makes the package libstatedict. What needs CUDA or MPI goes into a package of its own, so
# that the first installs anywhere.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME libstatedict)
set(CPACK_PACKAGE_CONTACT "The libstatedict authors" CACHE STRING "The packages' maintainer")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME libstatedict)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The library, its headers and the command-line tools.")
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

# The toolkit comes under many package names, or none, so the module cannot name one.
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The CUDA module. The replica check also needs cuBLAS 12 or 13.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "libstatedict (= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_MPI_DESCRIPTION "The checks across hosts, on MPI.")
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "libstatedict (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_MPI_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

include(CPack)
