# Finds the libraries that we link, as the target statedict_dependencies.

find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)
find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(STATEDICT_DEPS IMPORTED_TARGET libzip zlib jansson libcrypto libpcre2-8 libzstd)
endif()

# Older releases of libdeflate have no pkg-config file.
find_path(STATEDICT_DEFLATE_INCLUDE libdeflate.h HINTS ${STATEDICT_DEPS_INCLUDE_DIRS})
find_library(STATEDICT_DEFLATE_LIBRARY deflate HINTS ${STATEDICT_DEPS_LIBRARY_DIRS})

if(NOT STATEDICT_DEPS_FOUND OR NOT STATEDICT_DEFLATE_INCLUDE OR NOT STATEDICT_DEFLATE_LIBRARY)
  message(FATAL_ERROR "Some libraries that libstatedict needs are missing. On Debian and Ubuntu:
  sudo apt-get install pkg-config libzip-dev zlib1g-dev libdeflate-dev libjansson-dev \\
      libssl-dev libpcre2-dev libzstd-dev
Without root, get them from conda-forge (micromamba takes the same words), and try again:
  conda create -n statedict -c conda-forge c-compiler cmake ninja pkg-config libzip zlib \\
      libdeflate jansson openssl pcre2 zstd bzip2 liblzma-devel python pip
  conda activate statedict")
endif()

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
