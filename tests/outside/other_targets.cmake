add_executable(core ../core.cpp)
target_link_libraries(core PRIVATE metafx::core)

add_executable(compiled ../compiled.cpp)
target_link_libraries(compiled PRIVATE metafx::core_compiled)

if(WITH_CUDA)
  add_executable(cuda ../../compat/cuda.cpp)
  target_link_libraries(cuda PRIVATE metafx::cuda)
endif()
