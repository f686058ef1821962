# Each sd-*.c is a tool. They link the shared library, so they can use nothing but its public API.

file(GLOB front_end_sources CONFIGURE_DEPENDS common/*.c os/*.c reports/*.c)
add_library(statedict_front_end STATIC ${front_end_sources})
target_include_directories(statedict_front_end PUBLIC .)
target_link_libraries(statedict_front_end PUBLIC statedict statedict_dependencies)

# A tool prints its own shell completions.
function(statedict_install_tool tool component)
  statedict_link_as_installed(${tool})
  install(TARGETS ${tool} RUNTIME COMPONENT ${component})
  if(CMAKE_CROSSCOMPILING)
    return()
  endif()
  add_custom_command(TARGET ${tool} POST_BUILD
    COMMAND ${tool} --completion bash > ${tool}.bash
    COMMAND ${tool} --completion zsh > _${tool})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${tool}.bash RENAME ${tool} COMPONENT ${component}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_${tool} COMPONENT ${component}
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
endfunction()

file(GLOB tool_sources CONFIGURE_DEPENDS sd-*.c)
foreach(source ${tool_sources})
  get_filename_component(tool ${source} NAME_WE)
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE statedict_front_end)
  statedict_install_tool(${tool} main)
endforeach()

add_subdirectory(mpi)
