# For FetchContent and add_subdirectory: it only defines the targets. Meson builds the command and the tests.
cmake_minimum_required(VERSION 3.20)
project(metafx LANGUAGES CXX)

include(packaging/metafx-targets.cmake)
metafx_add_targets("${CMAKE_CURRENT_SOURCE_DIR}/include")

if(NOT TARGET metafx::core)
  message(FATAL_ERROR "There is no metafx::core. ${metafx_core_NEEDS}")
endif()
foreach(part io libtorch cuda)
  if(NOT TARGET metafx::${part})
    message(STATUS "There is no metafx::${part}. ${metafx_${part}_NEEDS}")
  endif()
endforeach()
