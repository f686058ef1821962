# Each sd-*.c is a tool. They link the shared library, so they can use nothing but its public API.

file(GLOB front_end_sources CONFIGURE_DEPENDS common/*.c reports/*.c)
add_library(statedict_front_end STATIC ${front_end_sources})
target_include_directories(statedict_front_end PUBLIC .)
target_link_libraries(statedict_front_end PUBLIC statedict statedict_dependencies)

file(GLOB tool_sources CONFIGURE_DEPENDS sd-*.c)
foreach(source ${tool_sources})
  get_filename_component(tool ${source} NAME_WE)
  add_executable(${tool} ${source})
  target_link_libraries(${tool} PRIVATE statedict_front_end)
endforeach()
