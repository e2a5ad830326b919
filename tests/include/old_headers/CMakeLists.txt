cmake_minimum_required(VERSION 3.22)
project(old_headers LANGUAGES CXX)

find_package(tensorferry 0.1 REQUIRED)

add_executable(old_headers old_headers.cc)
target_link_libraries(old_headers PRIVATE tensorferry::tensorferry)
