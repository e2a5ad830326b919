cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml VERSION_LINE REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" PACKAGE_VERSION "${VERSION_LINE}")
project(tensorferry VERSION ${PACKAGE_VERSION} LANGUAGES NONE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

if(SKBUILD)
  include(cmake/system-packages.cmake)
endif()
enable_language(CXX)

option(TENSORFERRY_TESTS "Build the C++ tests" ON)
option(TENSORFERRY_WERROR "Treat warnings as errors" OFF)
option(TENSORFERRY_UNITY "Compile each folder as one file; off suits a run of small edits" ON)
set(TENSORFERRY_PYTHON "" CACHE FILEPATH "An interpreter with nanobind, to build the extension for")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports an overlap inside every `"text" + std::string`.
  add_compile_options(-Wno-restrict)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 13 reports every reference that is looked up by a temporary name.
  add_compile_options(-Wno-dangling-reference)
endif()
if(TENSORFERRY_WERROR)
  add_compile_options(-Werror)
endif()

include(cmake/sanitizers.cmake)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
# cmake/tensorferryConfig.cmake.in finds the library's dependencies again, for its users.
set(LIBRARY_MODULES libcrypto libhwy libisal libzstd yaml-cpp zlib)
set(MSGPACK_MODULES msgpack-c msgpack)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET ${LIBRARY_MODULES})
pkg_check_modules(CURL REQUIRED libcurl)
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET ${MSGPACK_MODULES})

find_package(OpenMP REQUIRED)
find_library(ONEDNN dnnl REQUIRED)

include(cmake/folders.cmake)
include(cmake/embed.cmake)
embed_data(EMBEDDED_DATA)
include(cmake/families.cmake)
list_families(FAMILY_LIST)

file(GLOB_RECURSE LIBRARY_SOURCES CONFIGURE_DEPENDS src/*.cc)
list(FILTER LIBRARY_SOURCES EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(tensorferry STATIC ${LIBRARY_SOURCES} ${EMBEDDED_DATA} ${FAMILY_LIST})
compile_by_folder(tensorferry)
target_include_directories(tensorferry PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_include_directories(tensorferry
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
  PRIVATE ${CURL_INCLUDE_DIRS})
target_compile_features(tensorferry PUBLIC cxx_std_20)
target_compile_definitions(tensorferry PUBLIC TENSORFERRY_VERSION="${PROJECT_VERSION}")
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # Its light header no longer has fmt::format unless it is asked to.
  target_compile_definitions(tensorferry PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
set(PRIVATE_LIBRARIES
  PkgConfig::LIBRARIES PkgConfig::MSGPACK ${ONEDNN} ${OpenMP_CXX_LIBRARIES} ${CMAKE_DL_LIBS})
target_link_libraries(tensorferry
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE "$<BUILD_INTERFACE:${PRIVATE_LIBRARIES}>")

file(GLOB PROGRAM_SOURCES CONFIGURE_DEPENDS src/cli/*.cc)
list(FILTER PROGRAM_SOURCES EXCLUDE REGEX "/main\\.cc$")
add_library(tensorferry_program STATIC ${PROGRAM_SOURCES})
compile_by_folder(tensorferry_program)
target_link_libraries(tensorferry_program PUBLIC tensorferry PRIVATE CLI11::CLI11)

if(NOT SKBUILD)
  add_executable(tensorferry_cli src/cli/main.cc)
  set_target_properties(tensorferry_cli PROPERTIES OUTPUT_NAME tensorferry)
  target_link_libraries(tensorferry_cli PRIVATE tensorferry_program)
  # A third of planning a large model is malloc and free. An extension cannot replace them.
  find_library(MIMALLOC mimalloc)
  if(MIMALLOC AND NOT TENSORFERRY_SANITIZE)
    target_link_libraries(tensorferry_cli PRIVATE
      -Wl,--push-state,--no-as-needed ${MIMALLOC} -Wl,--pop-state)
  endif()
  include(cmake/install.cmake)
endif()

if(SKBUILD OR TENSORFERRY_PYTHON)
  include(cmake/python.cmake)
endif()

if(TENSORFERRY_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB TEST_SOURCES CONFIGURE_DEPENDS tests/*/*_test.cc)
  add_executable(tensorferry_tests EXCLUDE_FROM_ALL ${TEST_SOURCES})
  compile_by_folder(tensorferry_tests)
  target_include_directories(tensorferry_tests PRIVATE tests/support ${PROJECT_BINARY_DIR}/generated)
  target_compile_definitions(tensorferry_tests
    PRIVATE TENSORFERRY_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/tiny-qwen3")
  target_link_libraries(tensorferry_tests PRIVATE tensorferry PkgConfig::LIBRARIES GTest::gtest_main)
endif()

if(TENSORFERRY_TESTS)
  include(cmake/fuzzers.cmake)
endif()
