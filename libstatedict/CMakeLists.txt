file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
if(STATEDICT_POSIX)
  list(FILTER sources EXCLUDE REGEX /os/linux[.]c$)
else()
  list(FILTER sources EXCLUDE REGEX /os/posix[.]c$)
endif()

# The page's files become arrays of bytes.
set(assets "")
foreach(kind html css js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/page/page.${kind})
  file(READ src/page/page.${kind} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  string(APPEND assets "static const unsigned char page_${kind}[] = {${bytes}0};\n")
endforeach()
file(CONFIGURE OUTPUT generated/page/assets.h CONTENT "${assets}")

add_library(statedict_objects OBJECT ${sources})
target_include_directories(statedict_objects PRIVATE include src
  ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(statedict_objects PRIVATE statedict_dependencies)

add_library(statedict SHARED $<TARGET_OBJECTS:statedict_objects>)
if(NOT APPLE)
  # The library's calls to its own small getters are then direct, and can be inlined.
  target_compile_options(statedict_objects PRIVATE -fno-semantic-interposition)
  target_link_options(statedict PRIVATE LINKER:-Bsymbolic-functions)
endif()
set_target_properties(statedict PROPERTIES
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH "")
statedict_link_as_installed(statedict)

add_library(statedict_static STATIC $<TARGET_OBJECTS:statedict_objects>)
set_target_properties(statedict_static PROPERTIES OUTPUT_NAME statedict)

foreach(library statedict statedict_static)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:statedict_dependencies>)
  add_library(statedict::${library} ALIAS ${library})
endforeach()
foreach(flag ${statedict_link_flags})
  target_link_libraries(statedict_static INTERFACE $<INSTALL_INTERFACE:${flag}>)
endforeach()
