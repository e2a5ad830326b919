# Most of a file's time goes on the standard headers, so the files of a folder are compiled as one.
# Their private names must therefore differ.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TENSORFERRY_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    get_filename_component(folder ${source} DIRECTORY)
    get_filename_component(group ${folder} NAME)
    # A macro would reach into the files that follow.
    file(STRINGS ${source} macros REGEX "^#(define|undef) ")
    if(NOT macros)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
