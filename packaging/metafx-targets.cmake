# The targets of both the installed package and the source tree. Each is defined if its libraries are found.

set(metafx_core_NEEDS "It needs Boost's headers: install them, or set BOOST_ROOT.")
set(metafx_io_NEEDS "It needs simdjson: install it, or add its prefix to CMAKE_PREFIX_PATH.")
set(metafx_libtorch_NEEDS "It needs LibTorch: set METAFX_LIBTORCH_ROOT to the folder that holds its include/ and lib/.")
set(metafx_cuda_NEEDS "It needs the CUDA Toolkit with CUPTI: put nvcc on the path, or set CUDAToolkit_ROOT.")

function(_metafx_add_target name includes libraries)
  add_library(metafx::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(metafx::${name} INTERFACE ${includes})
  target_link_libraries(metafx::${name} INTERFACE ${libraries})
endfunction()

function(_metafx_add_io)
  if(TARGET simdjson::simdjson)
    _metafx_add_target(io "" "metafx::core;simdjson::simdjson")
    return()
  endif()
  find_path(METAFX_SIMDJSON_INCLUDE_DIR simdjson.h HINTS ENV CONDA_PREFIX PATH_SUFFIXES include)
  find_library(METAFX_SIMDJSON_LIBRARY simdjson HINTS "${METAFX_SIMDJSON_INCLUDE_DIR}/../lib")
  if(METAFX_SIMDJSON_INCLUDE_DIR AND METAFX_SIMDJSON_LIBRARY)
    _metafx_add_target(io "${METAFX_SIMDJSON_INCLUDE_DIR}" "metafx::core;${METAFX_SIMDJSON_LIBRARY}")
  endif()
endfunction()

# LibTorch is found by its headers, as the CMake package of a CUDA build would demand a CUDA compiler.
function(_metafx_add_libtorch)
  set(base metafx::core)
  if(TARGET metafx::io)
    set(base metafx::io)
  endif()
  if(TARGET torch)
    _metafx_add_target(libtorch "" "torch;${base};Threads::Threads;${CMAKE_DL_LIBS}")
    return()
  endif()

  set(api include/torch/csrc/api/include)
  if(NOT METAFX_LIBTORCH_ROOT)
    execute_process(
      COMMAND python3 -c "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
      OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    # torch.utils.cmake_prefix_path is two folders below the root, and Torch_DIR three.
    find_path(METAFX_LIBTORCH_ROOT ${api}/torch/torch.h
      PATHS ${Torch_DIR} ${CMAKE_PREFIX_PATH} ENV LIBTORCH ENV CMAKE_PREFIX_PATH ENV CONDA_PREFIX ${wheel} /usr/local /usr
      PATH_SUFFIXES . ../.. ../../.. NO_DEFAULT_PATH DOC "The folder that holds LibTorch's include/ and lib/")
  endif()
  set(root "${METAFX_LIBTORCH_ROOT}")
  if(NOT EXISTS "${root}/${api}/torch/torch.h")
    return()
  endif()
  _metafx_add_target(libtorch "${root}/include;${root}/${api}"
    "${root}/lib/libtorch_cpu.so;${root}/lib/libc10.so;${base};Threads::Threads;${CMAKE_DL_LIBS}")
  # Nothing names a symbol of the library that registers CUDA's kernels.
  if(EXISTS "${root}/lib/libtorch_cuda.so")
    target_link_libraries(metafx::libtorch INTERFACE
      "-Wl,--allow-shlib-undefined,--push-state,--no-as-needed,${root}/lib/libtorch_cuda.so,--pop-state")
  endif()
endfunction()

function(_metafx_add_cuda)
  find_package(CUDAToolkit QUIET)
  if(TARGET CUDA::cudart_static AND TARGET CUDA::cupti)
    _metafx_add_target(cuda "" "metafx::core;CUDA::cudart_static;CUDA::cupti;${CMAKE_DL_LIBS}")
  endif()
endfunction()

function(metafx_add_targets include_dir)
  find_path(METAFX_BOOST_INCLUDE_DIR boost/hana/basic_tuple.hpp
    HINTS ${Boost_INCLUDE_DIRS} ${BOOST_ROOT} ENV BOOST_ROOT ENV CONDA_PREFIX "${include_dir}" PATH_SUFFIXES include)
  if(NOT METAFX_BOOST_INCLUDE_DIR)
    return()
  endif()
  if(NOT TARGET metafx::core)
    get_filename_component(include_dir "${include_dir}" ABSOLUTE)
    _metafx_add_target(core "${include_dir};${METAFX_BOOST_INCLUDE_DIR}" "")
    target_compile_features(metafx::core INTERFACE cxx_std_20)
  endif()
  find_package(Threads QUIET)
  foreach(part io libtorch cuda)
    if(NOT TARGET metafx::${part})
      cmake_language(CALL _metafx_add_${part})
    endif()
  endforeach()
endfunction()

# The targets of the compiled mode: metafx::core_compiled, metafx::io_compiled and metafx::libtorch_compiled.
# `add_part` is a function that adds the library of one part under the name that it is given, if it can.
function(metafx_add_compiled_targets add_part)
  set(below "")
  foreach(part core io libtorch)
    set(target metafx_${part}_compiled)
    if(TARGET metafx::${part} AND NOT TARGET ${target})
      cmake_language(CALL ${add_part} ${target} ${part})
      if(NOT TARGET ${target})
        return()
      endif()
      set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_DEFINITIONS METAFX_COMPILED)
      set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${below} metafx::${part})
      add_library(metafx::${part}_compiled ALIAS ${target})
    endif()
    if(TARGET ${target})
      set(below ${target})
    endif()
  endforeach()
endfunction()
