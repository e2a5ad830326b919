# Compiles the text files under data/ into the library, so the program needs no files beside it.
function(embed_data result)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*)
  # The library runs these, on a MaxText on disk and on a chat template.
  list(APPEND files ${PROJECT_SOURCE_DIR}/scripts/maxtext_declarations.py
                    ${PROJECT_SOURCE_DIR}/scripts/render_chat.py)
  set(ENTRIES "")
  foreach(file ${files})
    file(READ ${file} content)
    get_filename_component(name ${file} NAME)
    string(APPEND ENTRIES "  if (name == \"${name}\") return R\"embedded(${content})embedded\";\n")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.cc.in embedded.cc @ONLY)
  set(${result} ${PROJECT_BINARY_DIR}/embedded.cc PARENT_SCOPE)
endfunction()
