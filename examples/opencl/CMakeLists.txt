# A kernel and a model on OpenCL, in programs that make their own context. Configure it like ../model.
cmake_minimum_required(VERSION 3.16)
project(opencl C)

find_package(OpenCL REQUIRED)
find_package(Tilewright REQUIRED)
tilewright_add_library(vision SOURCE ../vision.toml TARGET opencl)
tilewright_add_library(net SOURCE "${MODEL}" TARGET opencl SHARED)

add_executable(kernel kernel.c)
target_link_libraries(kernel PRIVATE vision::vision OpenCL::OpenCL)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE net::net OpenCL::OpenCL)
