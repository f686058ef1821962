# Run while a wheel is installed: copies what `library` needs, apart from the C runtime, into
# `destination`, with each one's licence where dpkg knows it.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${library} RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s)\\.so")

foreach(path ${needed})
  get_filename_component(name ${path} NAME)
  get_filename_component(real_path ${path} REALPATH)
  configure_file(${real_path} ${destination}/${name} COPYONLY)

  execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS /usr/share/doc/${package}/copyright)
    configure_file(/usr/share/doc/${package}/copyright ${destination}/licenses/${name}.txt COPYONLY)
  endif()
endforeach()
