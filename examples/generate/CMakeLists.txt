# With a decoder as model.onnx beside this file:
#   cmake -S examples/generate -B build -DTilewright_DIR="$(tilewright cmake-dir)"
cmake_minimum_required(VERSION 3.16)
project(generate C)

find_package(Tilewright REQUIRED)
tilewright_add_library(decoder SOURCE decoder.toml)

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE decoder::decoder)
