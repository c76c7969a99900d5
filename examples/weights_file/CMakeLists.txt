# A model whose weights are in a file. Configure it as examples/model is, and run:
#   build/classify build/net.weights
cmake_minimum_required(VERSION 3.16)
project(weights_file C)

find_package(Tilewright REQUIRED)
tilewright_add_library(net SOURCE "${MODEL}" WEIGHTS file)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE net::net)
add_custom_command(TARGET classify POST_BUILD
  COMMAND "${CMAKE_COMMAND}" -E copy "${net_WEIGHTS}" "$<TARGET_FILE_DIR:classify>" VERBATIM)
