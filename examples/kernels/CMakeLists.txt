# Builds ../vision.toml as part of a project:
#   cmake -S examples/kernels -B build -DTilewright_DIR="$(tilewright cmake-dir)"
cmake_minimum_required(VERSION 3.16)
project(kernels C)

find_package(Tilewright REQUIRED)
tilewright_add_library(vision SOURCE ../vision.toml)

add_executable(in_place in_place.c)
target_link_libraries(in_place PRIVATE vision::vision)

add_executable(threads threads.c)
target_link_libraries(threads PRIVATE vision::vision)
