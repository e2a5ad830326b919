set(TENSORFERRY_SANITIZE "" CACHE STRING "Clang's sanitizers to build with, such as address,undefined")
if(NOT TENSORFERRY_SANITIZE)
  return()
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O1 -gline-tables-only -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
add_compile_options(-fsanitize=${TENSORFERRY_SANITIZE} -fno-sanitize-recover=all)
add_link_options(-fsanitize=${TENSORFERRY_SANITIZE})
if(TENSORFERRY_SANITIZE MATCHES address)
  # Python must load the runtime before the extension, so it is a shared library.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} --print-runtime-dir
    OUTPUT_VARIABLE RUNTIME_FOLDER OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options(-shared-libasan LINKER:-rpath,${RUNTIME_FOLDER})
endif()
if(TENSORFERRY_SANITIZE MATCHES thread)
  add_compile_definitions(TENSORFERRY_THREAD_SANITIZER)
endif()
