# The program, the library, its public headers and the CMake package. A wheel has none of these.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS tensorferry_cli)
install(TARGETS tensorferry EXPORT tensorferryTargets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(DIRECTORY include/tensorferry TYPE INCLUDE)

set(CONFIG_FOLDER ${CMAKE_INSTALL_LIBDIR}/cmake/tensorferry)
install(EXPORT tensorferryTargets NAMESPACE tensorferry:: DESTINATION ${CONFIG_FOLDER})
configure_file(${CMAKE_CURRENT_LIST_DIR}/tensorferryConfig.cmake.in
  package-config/tensorferryConfig.cmake @ONLY)
write_basic_package_version_file(package-config/tensorferryConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package-config/ DESTINATION ${CONFIG_FOLDER})

# Gives clang-tidy the flags of these programs. tests/include/test_cmake_package.py builds them as a
# user does.
file(GLOB USER_PROGRAMS CONFIGURE_DEPENDS examples/cpp/*.cc tests/include/*/*.cc)
add_library(tensorferry_example OBJECT EXCLUDE_FROM_ALL ${USER_PROGRAMS})
target_link_libraries(tensorferry_example PRIVATE tensorferry)
