# Each fuzz_*.c is a target. With fuzzer-no-link among the sanitizers it is linked with libFuzzer;
# in any other build CTest replays the fixtures and all findings through it.
add_library(statedict_fuzz_support STATIC fuzz.c)
target_include_directories(statedict_fuzz_support PUBLIC ../../libstatedict/src)
target_compile_definitions(statedict_fuzz_support PUBLIC FIXTURES="${PROJECT_SOURCE_DIR}/fixtures")
target_link_libraries(statedict_fuzz_support PUBLIC statedict_static statedict_dependencies)

add_custom_target(fuzzers)
file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
  get_filename_component(target ${source} NAME_WE)
  if(STATEDICT_SANITIZE MATCHES fuzzer-no-link)
    add_executable(${target} ${source} mutator.c)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    add_executable(${target} ${source} replay.c)
    add_test(NAME ${target}
      COMMAND ${target} ${PROJECT_SOURCE_DIR}/fixtures ${CMAKE_CURRENT_SOURCE_DIR}/findings)
    set_tests_properties(${target} PROPERTIES TIMEOUT 120)
  endif()
  target_link_libraries(${target} PRIVATE statedict_fuzz_support)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(fuzzers ${target})
endforeach()
