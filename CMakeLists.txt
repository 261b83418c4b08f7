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

# A library is built only if something links it.
function(_metafx_build_part target part)
  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${part}/*.cpp")
  if(NOT TARGET metafx::io)
    list(FILTER sources EXCLUDE REGEX "/pt2\\.cpp$")
  endif()
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${sources})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(${target} PRIVATE METAFX_COMPILED)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_libraries(${target} PRIVATE metafx::${part})
endfunction()
metafx_add_compiled_targets(_metafx_build_part)
