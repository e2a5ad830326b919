# Most of a file's time goes on the standard headers, so each folder of src/ is compiled as one
# file, together with the folders inside it. Their private names must therefore differ.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORFERRY_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_filename_component(path ${source} ABSOLUTE)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${path})
    string(REGEX REPLACE "^(src/)?([^/]+)/.*" "\\2" group ${path})
    # A macro would reach into the files that follow.
    file(STRINGS ${source} macros REGEX "^#(define|undef) ")
    if(NOT macros)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
