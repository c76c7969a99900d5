# The app's native library. Gradle builds it once for each ABI.
cmake_minimum_required(VERSION 3.16)
project(classifier C)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(cpus aarch64,aarch64:cortex-a76,aarch64:cortex-a720)
  add_compile_options(-mbranch-protection=standard)
else()
  set(cpus x86-64,x86-64:x86-64-v3)
endif()

find_package(Tilewright REQUIRED)
tilewright_add_library(net SOURCE "${MODEL}" TARGET ${cpus})

add_library(classifier SHARED classifier.c)
target_link_libraries(classifier PRIVATE net::net)
target_link_options(classifier PRIVATE -Wl,-z,max-page-size=16384)
