# The Python package. In the build tree, PYTHONPATH=build/python finds it.

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(statedict_python MODULE ${sources})
target_link_libraries(statedict_python PRIVATE statedict Python::Module)
set(package ${PROJECT_BINARY_DIR}/python/statedict)
set_target_properties(statedict_python PROPERTIES
  PREFIX ""
  OUTPUT_NAME _native
  SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH "${own_folder}/lib")

file(GLOB files CONFIGURE_DEPENDS statedict/*.py statedict/*.pyi statedict/py.typed)
foreach(file ${files})
  get_filename_component(name ${file} NAME)
  file(MAKE_DIRECTORY ${package})
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS statedict_python LIBRARY DESTINATION statedict)
  install(FILES ${files} DESTINATION statedict)
endif()
