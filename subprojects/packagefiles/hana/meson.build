project('hana', 'cpp')

meson.override_dependency('hana', declare_dependency(include_directories: 'include', variables: {'includedir': meson.current_source_dir() / 'include'}))
install_subdir('include/boost', install_dir: get_option('includedir'))
