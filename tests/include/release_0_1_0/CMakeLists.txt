# cmake --install build --prefix PREFIX
# cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/example
cmake_minimum_required(VERSION 3.22)
project(import_model LANGUAGES CXX)

find_package(tensorferry REQUIRED)

add_executable(import_model import_model.cc)
target_link_libraries(import_model PRIVATE tensorferry::tensorferry)
