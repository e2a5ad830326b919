# The extension module, tensorferry._core, and its stubs. Outside a wheel they are written beside
# the package's sources, which makes python/ importable.
if(NOT SKBUILD)
  set(Python_EXECUTABLE ${TENSORFERRY_PYTHON})
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD)
  set(PACKAGE_FOLDER ${PROJECT_BINARY_DIR}/package)
  install(DIRECTORY ${PACKAGE_FOLDER}/ DESTINATION tensorferry USE_SOURCE_PERMISSIONS)
elseif(TENSORFERRY_SANITIZE)
  set(PACKAGE_FOLDER ${PROJECT_BINARY_DIR}/package/tensorferry)
else()
  set(PACKAGE_FOLDER ${PROJECT_SOURCE_DIR}/python/tensorferry)
endif()

file(GLOB BINDING_SOURCES CONFIGURE_DEPENDS python/bindings/*.cc)
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE ${BINDING_SOURCES})
compile_by_folder(_core)
target_include_directories(_core PRIVATE python)
# The program loads libcurl on first use. Here it is named, so that a wheel takes it along.
target_link_libraries(_core PRIVATE tensorferry_program
  -Wl,--push-state,--no-as-needed ${CURL_LINK_LIBRARIES} -Wl,--pop-state)
# Frameworks in the same process carry their own copies of fmt, Highway and oneDNN.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PACKAGE_FOLDER} SKIP_BUILD_RPATH ON)

# The stubs are made by importing the module, which needs a sanitizer's runtime loaded first.
if(NOT TENSORFERRY_SANITIZE)
  add_custom_command(TARGET _core POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E rm -rf ${PACKAGE_FOLDER}/_core
    COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --recursive --module _core
            --import ${PACKAGE_FOLDER} --output-dir ${PACKAGE_FOLDER}
    VERBATIM)
endif()

# Parts of the package that need more than a file under python/bindings.
file(GLOB PACKAGE_PARTS CONFIGURE_DEPENDS cmake/package/*.cmake)
foreach(part ${PACKAGE_PARTS})
  include(${part})
endforeach()
