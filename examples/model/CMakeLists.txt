# Builds a model as part of a project:
#   python examples/model/make_net.py
#   cmake -S examples/model -B build -DTilewright_DIR="$(tilewright cmake-dir)" -DMODEL="$PWD/net.onnx"
cmake_minimum_required(VERSION 3.16)
project(model C)

find_package(Tilewright REQUIRED)
tilewright_add_library(net SOURCE "${MODEL}" INPUTS image=1x3x224x224)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE net::net)
