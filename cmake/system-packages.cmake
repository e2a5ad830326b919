# pip cannot install what the package is compiled from, so everything missing is named at once.
# Whoever points CMake at libraries elsewhere gets CMake's own search instead.
if(NOT DEFINED ENV{CMAKE_PREFIX_PATH})
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/system-packages.sh build --check
    OUTPUT_VARIABLE MISSING_PACKAGES OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  if(MISSING_PACKAGES)
    message(FATAL_ERROR
      "tensorferry is compiled from source, and some of what that needs is missing. "
      "On Debian or Ubuntu, run this and then pip again:\n"
      "  sudo apt-get install ${MISSING_PACKAGES}\n"
      "Elsewhere, install their equivalents, or set CMAKE_PREFIX_PATH to where they are.")
  endif()
endif()
