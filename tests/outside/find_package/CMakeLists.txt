cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES CXX)

find_package(metafx 0.1 REQUIRED COMPONENTS libtorch)
add_executable(app ../main.cpp)
target_link_libraries(app PRIVATE metafx::libtorch)

find_package(metafx 0.1 REQUIRED COMPONENTS libtorch_compiled)
add_executable(quick ../main.cpp)
target_link_libraries(quick PRIVATE metafx::libtorch_compiled)

include(../other_targets.cmake)
