# The XLA handlers of tensorferry.jax, as libraries of their own: the package loads without them.
# XLA's headers come with jaxlib.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('jaxlib').submodule_search_locations[0])"
  OUTPUT_VARIABLE JAXLIB_FOLDER OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${JAXLIB_FOLDER}/include/xla/ffi/api/ffi.h")
  message(WARNING "jaxlib is not installed, so tensorferry.jax will not be able to check sizes.")
  return()
endif()

function(add_xla_library name folder)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} SYSTEM PRIVATE ${JAXLIB_FOLDER}/include)
  target_link_libraries(${name} PRIVATE tensorferry)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
endfunction()

add_xla_library(xla_cpu ${PACKAGE_FOLDER} python/xla/cpu_handler.cc)

# The CUDA handler has no device code, so it needs the toolkit's runtime and fits every GPU.
find_package(CUDAToolkit QUIET)
if(NOT TARGET CUDA::cudart_static)
  return()
endif()
add_library(xla_cuda_handler OBJECT python/xla/cuda_handler.cc)
target_include_directories(xla_cuda_handler
  SYSTEM PUBLIC ${JAXLIB_FOLDER}/include ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(xla_cuda_handler PRIVATE tensorferry)
set_target_properties(xla_cuda_handler PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_xla_library(xla_cuda ${PACKAGE_FOLDER})
target_link_libraries(xla_cuda PRIVATE xla_cuda_handler CUDA::cudart_static)

if(TENSORFERRY_TESTS)
  add_xla_library(xla_mock_cuda ${PROJECT_BINARY_DIR} tests/xla/mock_cuda.cc)
  target_link_libraries(xla_mock_cuda PRIVATE xla_cuda_handler)
endif()
