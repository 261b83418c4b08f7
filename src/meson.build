# The compiled mode. Each library is built only if something links it, or if it is installed.
compiled_define = '-DMETAFX_COMPILED'
core_sources = files('core/ops.cpp', 'core/parallel.cpp', 'core/passes.cpp', 'core/report.cpp', 'core/search.cpp', 'core/sizes.cpp', 'core/step.cpp', 'core/what_if.cpp')
io_sources = files('io/readers.cpp')
libtorch_sources = files('libtorch/capture.cpp', 'libtorch/distributed.cpp', 'libtorch/eager.cpp', 'libtorch/module.cpp', 'libtorch/run.cpp')

parts = {'metafx': {'sources': core_sources, 'headers': metafx_dep, 'above': []}}
if simdjson.found()
  parts += {'metafx-io': {'sources': io_sources, 'headers': metafx_io_dep, 'above': ['metafx']}}
  libtorch_sources += files('libtorch/pt2.cpp')
endif
if libtorch.found()
  parts += {'metafx-libtorch': {'sources': libtorch_sources, 'headers': metafx_libtorch_dep, 'above': parts.keys()}}
endif

compiled = {}
foreach name, part : parts
  library = static_library(
    name,
    part['sources'],
    # It may go into a shared library, whose functions the compiler would otherwise not inline into each other.
    cpp_args: [compiled_define, '-fno-semantic-interposition'],
    dependencies: part['headers'],
    build_by_default: installs_libraries,
    install: installs_libraries,
  )
  below = []
  foreach other : part['above']
    below += compiled[other]
  endforeach
  compiled += {name: declare_dependency(compile_args: compiled_define, link_with: library, dependencies: [part['headers'], below])}
  meson.override_dependency(name + '-compiled', compiled[name])
endforeach
