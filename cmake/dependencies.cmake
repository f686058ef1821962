# Finds the libraries that we link, as the target statedict_dependencies.

find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(STATEDICT_DEPS REQUIRED IMPORTED_TARGET libzip zlib jansson libcrypto libpcre2-8
  libzstd)

# Older releases of libdeflate have no pkg-config file.
find_path(STATEDICT_DEFLATE_INCLUDE libdeflate.h REQUIRED)
find_library(STATEDICT_DEFLATE_LIBRARY deflate REQUIRED)

# What a program that links the installed static library must link too.
set(statedict_link_flags ${STATEDICT_DEPS_LDFLAGS} -ldeflate -pthread -lm -ldl)
if(NOT Iconv_IS_BUILT_IN)
  list(APPEND statedict_link_flags -liconv)
endif()

add_library(statedict_dependencies INTERFACE)
target_include_directories(statedict_dependencies SYSTEM INTERFACE ${STATEDICT_DEFLATE_INCLUDE})
target_link_libraries(statedict_dependencies INTERFACE
  PkgConfig::STATEDICT_DEPS ${STATEDICT_DEFLATE_LIBRARY} Iconv::Iconv Threads::Threads m
  ${CMAKE_DL_LIBS})
