cmake_minimum_required(VERSION 3.16)
project(run_kernels C)

find_package(mobilenet_v2 REQUIRED CONFIG)
foreach(kind mobilenet_v2 shared)
  add_executable(with_${kind} run_kernels.c)
  target_link_libraries(with_${kind} PRIVATE mobilenet_v2::${kind})
endforeach()
