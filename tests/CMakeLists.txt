pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

# Each unit/test_*.c is a Check suite. They link the static library, to reach internal functions.
add_library(statedict_test_support STATIC unit/support.c)
target_include_directories(statedict_test_support PUBLIC unit ../libstatedict/src)
set(fixtures fixtures)
if(NOT STATEDICT_PORTABLE)
  set(fixtures ${PROJECT_SOURCE_DIR}/fixtures)
endif()
target_compile_definitions(statedict_test_support PUBLIC FIXTURES="${fixtures}")
target_link_libraries(statedict_test_support PUBLIC
  statedict_static statedict_dependencies PkgConfig::CHECK)

file(GLOB suites CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${suites})
  get_filename_component(suite ${source} NAME_WE)
  add_executable(${suite} ${source})
  target_link_libraries(${suite} PRIVATE statedict_test_support)
  set_target_properties(${suite} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${suite} COMMAND ${suite})
endforeach()

add_subdirectory(fuzz)
add_subdirectory(gpu)

# The Python tests preload this to interrupt a tool at each of its writes.
add_library(statedict_faults MODULE shim/faults.c)
set_target_properties(statedict_faults PROPERTIES C_VISIBILITY_PRESET default)

# This one fails each allocation in turn. A sanitizer has an allocator of its own.
if(NOT STATEDICT_SANITIZE)
  add_library(statedict_allocations MODULE shim/allocations.c)
  set_target_properties(statedict_allocations PROPERTIES C_VISIBILITY_PRESET default)
endif()

# The programs that the benchmark runs.
foreach(program timed read_all)
  add_executable(${program} bench/${program}.c)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
target_link_libraries(read_all PRIVATE statedict Threads::Threads)

add_executable(build_checkpoint python/library/build_checkpoint.c)
set_target_properties(build_checkpoint PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(build_checkpoint PRIVATE statedict)

# test_casts.py builds this for several CPUs. Here it gets our warnings and clang-tidy.
add_library(compare_paths OBJECT casts/compare_paths.c)
target_include_directories(compare_paths PRIVATE ../libstatedict/include ../libstatedict/src)
