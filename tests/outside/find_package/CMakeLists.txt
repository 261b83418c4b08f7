cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES CXX)

find_package(metafx 0.1 REQUIRED COMPONENTS libtorch)
add_executable(app ../main.cpp)
target_link_libraries(app PRIVATE metafx::libtorch)

include(../other_targets.cmake)
