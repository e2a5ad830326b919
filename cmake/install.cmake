# The program, the library, its public headers and the CMake package. A wheel has none of these.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tensorferry_cli)
install(TARGETS tensorferry EXPORT tensorferryTargets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(CODE "
  include([[${CMAKE_CURRENT_LIST_DIR}/install-headers.cmake]])
  install_headers([[${PROJECT_SOURCE_DIR}]] [[${PROJECT_BINARY_DIR}]] [[${CMAKE_INSTALL_INCLUDEDIR}]])")

set(CONFIG_FOLDER ${CMAKE_INSTALL_LIBDIR}/cmake/tensorferry)
install(EXPORT tensorferryTargets NAMESPACE tensorferry:: DESTINATION ${CONFIG_FOLDER})
configure_file(${CMAKE_CURRENT_LIST_DIR}/tensorferryConfig.cmake.in
  package-config/tensorferryConfig.cmake @ONLY)
write_basic_package_version_file(package-config/tensorferryConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package-config/ DESTINATION ${CONFIG_FOLDER})

# Gives clang-tidy the example's flags. tests/include/test_cmake_package.py builds it as a user does.
add_executable(tensorferry_example EXCLUDE_FROM_ALL examples/cpp/import_model.cc)
target_include_directories(tensorferry_example PRIVATE include)
target_link_libraries(tensorferry_example PRIVATE tensorferry)
