install_subdir('../include/metafx', install_dir: get_option('includedir'), exclude_directories: 'report/page')

package_dir = get_option('datadir') / 'cmake/metafx'
install_data('metafx-targets.cmake', install_dir: package_dir)
foreach name : ['metafx-config.cmake', 'metafx-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'INCLUDE_DIR': fs.relative_to(get_option('prefix') / get_option('includedir'), get_option('prefix') / package_dir),
      'LIB_DIR': fs.relative_to(get_option('prefix') / get_option('libdir'), get_option('prefix') / package_dir),
      'LIBTORCH_RELEASE': libtorch.found() ? libtorch_release : '',
    },
    format: 'cmake@',
    install_dir: package_dir,
  )
endforeach

# Unlike the CMake package, these name the libraries that this build has found.
packages = {
  'metafx': {'description': 'Typed graphs, shapes, FLOPs and memory of PyTorch models', 'extra_cflags': boost_include != '' and boost.type_name() != 'internal' ? ['-isystem' + boost_include] : []},
}
if simdjson.found()
  # By its path, since the user's pkg-config may look in other folders than this build's.
  simdjson_package = simdjson.type_name() == 'pkgconfig' ? simdjson.get_variable('pcfiledir') / 'simdjson.pc' : 'simdjson'
  packages += {'metafx-io': {'description': 'metafx with its readers of files', 'requires': ['metafx', simdjson_package]}}
endif
if libtorch.found()
  packages += {
    'metafx-libtorch': {'description': 'metafx for LibTorch', 'requires': simdjson.found() ? 'metafx-io' : 'metafx', 'extra_cflags': libtorch_cflags, 'libraries': libtorch_libs},
  }
endif
if metafx_cuda_dep.found()
  cuda_libs = []
  foreach folder : libraries
    cuda_libs += fs.is_dir(folder) ? ['-L' + folder, '-Wl,-rpath,' + folder] : []
  endforeach
  packages += {
    'metafx-cuda': {'description': 'metafx with its CUDA observers', 'requires': 'metafx', 'extra_cflags': cuda_includes, 'libraries': [cuda_libs, '-lcudart_static', '-lcupti', '-pthread', '-ldl', '-lrt']},
  }
endif
if installs_libraries
  foreach name, part : parts
    required = []
    foreach other : part['above']
      required = [other + '-compiled', required]
    endforeach
    packages += {
      name + '-compiled': {
        'description': packages[name]['description'] + ', in the compiled mode',
        'requires': [required, name],
        'extra_cflags': compiled_define,
        'libraries': ['-L${libdir}', '-l' + name],
      },
    }
  endforeach
endif
foreach name, package : packages
  import('pkgconfig').generate(name: name, kwargs: package)
endforeach
