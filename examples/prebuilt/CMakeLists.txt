# Links a library that was built beforehand, so this project needs no Python:
#   cmake -S examples/prebuilt -B build -DCMAKE_PREFIX_PATH="$PWD/generated/vision"
cmake_minimum_required(VERSION 3.16)
project(prebuilt C)

find_package(vision REQUIRED CONFIG)
add_executable(app app.c)
target_link_libraries(app PRIVATE vision::vision)    # or vision::shared
