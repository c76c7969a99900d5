# Builds Tilewright libraries as part of a CMake project.
#
#   cmake -DTilewright_DIR="$(tilewright cmake-dir)" ...
#
#   find_package(Tilewright REQUIRED)
#   tilewright_add_library(<name> SOURCE <spec or model> [SHARED] [TARGET <target>]
#                          [RECORDS <file>] [INPUTS <input>=<shape>...] [PLUGIN <file>...]
#                          [RANGES <size>=<low>..<high>...] [FIXED <input>=<value>...]
#                          [STATE <input>=<output>...] [FRAMES <input>=<frame>...]
#                          [PRECISION <type>] [DATA <file>] [WEIGHTS file])
#   target_link_libraries(app PRIVATE <name>::<name>)
if(CMAKE_VERSION VERSION_LESS 3.16)
  message(FATAL_ERROR "Tilewright needs CMake 3.16 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.16)

if(NOT CMAKE_C_COMPILER_LOADED)
  enable_language(C)
endif()

# This folder is PREFIX/lib/pythonX.Y/site-packages/tilewright/templates/cmake. Windows leaves out
# pythonX.Y.
find_program(TILEWRIGHT_EXECUTABLE tilewright
  HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../../bin" "${CMAKE_CURRENT_LIST_DIR}/../../../../../Scripts"
  NO_CMAKE_FIND_ROOT_PATH
  DOC "The tilewright command")
if(NOT TILEWRIGHT_EXECUTABLE)
  set(Tilewright_FOUND FALSE)
  set(Tilewright_NOT_FOUND_MESSAGE "tilewright is not on PATH: set TILEWRIGHT_EXECUTABLE")
endif()

# Appends `text` to a variable of CMake code, as one quoted argument.
function(_tilewright_append_argument variable text)
  string(REGEX REPLACE "([\\\"$@])" "\\\\\\1" text "${text}")
  set(${variable} "${${variable}}\n  \"${text}\"" PARENT_SCOPE)
endfunction()

# Appends `text` to a variable that holds a shell command, as one word.
function(_tilewright_append_word variable text)
  string(REPLACE "'" "'\\''" text "${text}")
  set(${variable} "${${variable}} '${text}'" PARENT_SCOPE)
endfunction()

# The command with which the project compiles C.
function(_tilewright_compiler result)
  set(command "")
  _tilewright_append_word(command "${CMAKE_C_COMPILER}")
  string(APPEND command " ${CMAKE_C_COMPILER_ARG1}")
  set(value_TARGET "${CMAKE_C_COMPILER_TARGET}")
  set(value_EXTERNAL_TOOLCHAIN "${CMAKE_C_COMPILER_EXTERNAL_TOOLCHAIN}")
  set(value_SYSROOT "${CMAKE_SYSROOT}")
  if(CMAKE_SYSROOT_COMPILE)
    set(value_SYSROOT "${CMAKE_SYSROOT_COMPILE}")
  endif()
  foreach(option TARGET EXTERNAL_TOOLCHAIN SYSROOT)
    if(value_${option} AND CMAKE_C_COMPILE_OPTIONS_${option})
      _tilewright_append_word(command "${CMAKE_C_COMPILE_OPTIONS_${option}}${value_${option}}")
    endif()
  endforeach()
  # The project's warnings are for its own code, and the archive must hold machine code.
  set(${result} "${command} ${CMAKE_C_FLAGS} -w -fno-lto" PARENT_SCOPE)
endfunction()

# The CPU that the project is built for, as `--target` names it.
function(_tilewright_cpu result)
  # Xcode and Visual Studio can build for another CPU without calling that cross-compiling.
  set(chosen "${CMAKE_GENERATOR_PLATFORM}")
  if(APPLE)
    set(chosen "${CMAKE_OSX_ARCHITECTURES}")
  endif()
  string(TOLOWER "${chosen}" processor)
  if(NOT chosen)
    string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}" processor)
  endif()
  if(NOT CMAKE_CROSSCOMPILING AND NOT chosen)
    set(${result} host PARENT_SCOPE)
  elseif(processor MATCHES "^(aarch64|arm64)$")
    set(${result} aarch64 PARENT_SCOPE)
  elseif(processor MATCHES "^(x86_64|amd64|x64)$")
    set(${result} x86-64 PARENT_SCOPE)
  else()
    message(FATAL_ERROR "Tilewright cannot build for the processor \"${processor}\"; accepted: one of "
                        "aarch64 and x86_64, in CMAKE_SYSTEM_PROCESSOR or CMAKE_OSX_ARCHITECTURES")
  endif()
endfunction()

# The system that it is built for, as `--os` names it.
function(_tilewright_os result)
  string(TOLOWER "${CMAKE_SYSTEM_NAME}" os)
  if(os STREQUAL "darwin")
    set(os macos)
  elseif(os STREQUAL "ios" AND CMAKE_OSX_SYSROOT MATCHES "[Ss]imulator[^/]*$")
    set(os ios-simulator)
  elseif(NOT os MATCHES "^(android|ios|windows)$")
    set(os linux) # any other system that has ELF objects and POSIX
  endif()
  set(${result} ${os} PARENT_SCOPE)
endfunction()

function(tilewright_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED" "SOURCE;TARGET;RECORDS;PRECISION;DATA;WEIGHTS"
                        "INPUTS;RANGES;FIXED;STATE;FRAMES;PLUGIN")
  if(NOT name MATCHES "^[A-Za-z][A-Za-z0-9_]*$")
    message(FATAL_ERROR "tilewright_add_library: the name \"${name}\" is not a C identifier")
  elseif(DEFINED arg_UNPARSED_ARGUMENTS OR NOT DEFINED arg_SOURCE)
    message(FATAL_ERROR "tilewright_add_library(${name}) takes SOURCE <file>, and optionally "
                        "SHARED, TARGET <target>, RECORDS <file>, INPUTS <input>=<shape>..., "
                        "RANGES <size>=<low>..<high>..., FIXED <input>=<value>..., "
                        "STATE <input>=<output>..., FRAMES <input>=<frame>..., "
                        "PLUGIN <file>..., PRECISION <type>, DATA <file> and WEIGHTS file")
  endif()
  set(work "${CMAKE_CURRENT_BINARY_DIR}/tilewright")
  set(folder "${work}/${name}")
  _tilewright_cpu(cpu)
  _tilewright_os(os)
  if(NOT DEFINED arg_TARGET)
    set(arg_TARGET ${cpu})
  endif()

  set(command "")
  _tilewright_append_argument(command "${TILEWRIGHT_EXECUTABLE}")
  string(APPEND command " build --name=${name} --os=${os}")
  _tilewright_append_argument(command "--target=${arg_TARGET}")
  if(NOT APPLE AND NOT WIN32)
    _tilewright_compiler(compiler)
    _tilewright_append_argument(command "--cc=${compiler}")
  endif()
  _tilewright_append_argument(command "--out=${folder}")
  _tilewright_append_argument(command "--stamp=${folder}.stamp")
  string(TOLOWER "${arg_TARGET}" target)
  if(target MATCHES "^opencl")
    string(APPEND command " --host=${cpu}")
  endif()
  foreach(keyword RECORDS PRECISION DATA WEIGHTS)
    if(DEFINED arg_${keyword})
      string(TOLOWER ${keyword} option)
      _tilewright_append_argument(command "--${option}=${arg_${keyword}}")
    endif()
  endforeach()
  foreach(pair INPUTS:input RANGES:range FIXED:fix STATE:state FRAMES:frame PLUGIN:plugin)
    string(REGEX MATCH "[A-Z]+" keyword ${pair})
    string(REGEX MATCH "[a-z]+" option ${pair})
    foreach(value IN LISTS arg_${keyword})
      _tilewright_append_argument(command "--${option}=${value}")
    endforeach()
  endforeach()
  if(NOT IS_ABSOLUTE "${arg_SOURCE}")
    set(arg_SOURCE "./${arg_SOURCE}")
  endif()
  _tilewright_append_argument(command "${arg_SOURCE}")
  string(APPEND command "\n  WORKING_DIRECTORY")
  _tilewright_append_argument(command "${CMAKE_CURRENT_SOURCE_DIR}")

  # The script runs in every build, and the stamp decides. So no name passes through Make, Ninja or
  # a shell, and a file counts even if it did not exist before, as tuning records often do not.
  file(WRITE "${folder}.cmake"
    "execute_process(COMMAND${command}\n  RESULT_VARIABLE status)\n"
    "if(NOT status EQUAL 0)\n  message(FATAL_ERROR \"Tilewright did not build ${name}: \${status}\")\nendif()\n")
  set(static "${folder}/lib/lib${name}.a")
  set(shared "${folder}/lib/lib${name}${CMAKE_SHARED_LIBRARY_SUFFIX}")
  set(others "")
  if(WIN32)
    set(shared "${folder}/lib/${name}.dll")
    set(others "${folder}/lib/${name}.lib")
  elseif(os MATCHES "^ios")
    set(static "${folder}/lib/lib${name}_kernels.a")
    set(shared "")
    set(others "${folder}/src/${name}.c" "${folder}/src/${name}_threads.c")
  endif()
  set(weights "")
  if(arg_WEIGHTS STREQUAL "file")
    set(weights "${folder}/${name}.weights")
    set(${name}_WEIGHTS "${weights}" PARENT_SCOPE)
  endif()
  add_custom_target(${name}_tilewright
    COMMAND "${CMAKE_COMMAND}" -P "${name}.cmake"
    WORKING_DIRECTORY "${work}"
    BYPRODUCTS "${folder}/include/${name}.h" "${static}" ${shared} ${others} ${weights}
    COMMENT "Updating the Tilewright library ${name}"
    VERBATIM)

  set(library ${name}::${name})
  if(os MATCHES "^ios")
    # Only Xcode's compiler has the system's headers.
    set(library ${name}_wrappers)
    if(arg_SHARED)
      add_library(${library} SHARED ${others})
    else()
      add_library(${library} STATIC ${others})
    endif()
    target_link_libraries(${library} PRIVATE "${static}")
    add_library(${name}::${name} ALIAS ${library})
  elseif(arg_SHARED OR MSVC OR CMAKE_C_SIMULATE_ID STREQUAL "MSVC")
    # On Windows, the static library needs MinGW's run-time library.
    add_library(${library} SHARED IMPORTED GLOBAL)
    get_filename_component(soname "${shared}" NAME)
    if(APPLE)
      set(soname "@rpath/${soname}")
    endif()
    set_target_properties(${library} PROPERTIES
      IMPORTED_LOCATION "${shared}" IMPORTED_SONAME "${soname}" IMPORTED_IMPLIB "${others}")
  else()
    add_library(${library} STATIC IMPORTED GLOBAL)
    set_target_properties(${library} PROPERTIES IMPORTED_LOCATION "${static}")
    if(NOT APPLE AND NOT WIN32)
      target_link_libraries(${library} INTERFACE -pthread m ${CMAKE_DL_LIBS})
    endif()
  endif()
  file(MAKE_DIRECTORY "${folder}/include")
  set_target_properties(${library} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folder}/include")
  add_dependencies(${library} ${name}_tilewright)
endfunction()

cmake_policy(POP)
