# Installs the manual. Section 3 is made from the public headers, and a wheel goes without it.

file(GLOB manual_pages CONFIGURE_DEPENDS man/*.[1-9])
foreach(page ${manual_pages})
  string(REGEX MATCH "[1-9]$" section ${page})
  if(NOT (SKBUILD AND section EQUAL 3))
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
  endif()
endforeach()
if(SKBUILD)
  return()
endif()

find_program(STATEDICT_AWK awk REQUIRED)
file(GLOB public_headers CONFIGURE_DEPENDS libstatedict/include/statedict/*.h)
set(manual_generator ${PROJECT_SOURCE_DIR}/cmake/manual.awk)
set(manual_inputs ${PROJECT_SOURCE_DIR}/man/libstatedict.3 ${public_headers})
# The folder starts out empty, so that a function that was renamed leaves no page behind.
add_custom_command(OUTPUT man/man3/statedict-core.3
  COMMAND ${CMAKE_COMMAND} -E rm -rf man/man3
  COMMAND ${CMAKE_COMMAND} -E make_directory man/man3
  COMMAND ${STATEDICT_AWK} -v folder=man/man3 -f ${manual_generator} ${manual_inputs}
  DEPENDS ${manual_generator} ${manual_inputs}
  VERBATIM)
add_custom_target(statedict_manual ALL DEPENDS man/man3/statedict-core.3)
install(DIRECTORY ${PROJECT_BINARY_DIR}/man/man3 DESTINATION ${CMAKE_INSTALL_MANDIR})
