project('simdjson', 'cpp', version: '4.6.7', default_options: ['cpp_std=c++20', 'warning_level=0', 'werror=false'])

simdjson = static_library('simdjson', 'singleheader/simdjson.cpp', install: true)
meson.override_dependency('simdjson', declare_dependency(include_directories: 'singleheader', link_with: simdjson))
install_headers('singleheader/simdjson.h')
import('pkgconfig').generate(simdjson)
