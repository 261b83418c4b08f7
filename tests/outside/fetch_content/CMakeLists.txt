cmake_minimum_required(VERSION 3.20)
project(app LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(metafx GIT_REPOSITORY ${METAFX_URL} GIT_TAG main)
FetchContent_MakeAvailable(metafx)
add_executable(app ../main.cpp)
target_link_libraries(app PRIVATE metafx::libtorch)

include(../other_targets.cmake)
