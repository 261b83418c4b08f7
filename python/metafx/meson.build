package_files = files(
  '__init__.py',
  '__main__.py',
  '_checkpoints.py',
  '_compile.py',
  '_core.pyi',
  '_costs.py',
  '_cuda.py',
  '_distributed.py',
  '_files.py',
  '_libraries.py',
  '_loaders.py',
  '_modules.py',
  '_options.py',
  '_plan.py',
  '_profile.py',
  '_report.py',
  '_run.py',
  '_resizing.py',
  '_search.py',
  '_simulate.py',
  '_snapshot.py',
  '_subclasses.py',
  '_tensors.py',
  '_torch_check.py',
  '_trees.py',
  '_triton.py',
  '_what_if.py',
  'py.typed',
)

extension = python.extension_module(
  '_core',
  '../src/module.cpp',
  '../src/search.cpp',
  '../src/simulation.cpp',
  dependencies: [libtorch, compiled['metafx'], python.dependency(include_type: 'system')],
  # `import torch` has loaded it, from wherever that is by then.
  link_args: ['-ltorch_python', '-Wl,--exclude-libs,ALL'],
  subdir: 'metafx',
  build_by_default: get_option('wheel'),
  install: get_option('wheel'),
)
built_for = configure_file(
  input: '_built_for.py.in',
  output: '_built_for.py',
  configuration: {'TORCH_VERSION': python_inputs['torch_version'], 'VERSION': meson.project_version()},
)
if get_option('wheel')
  python.install_sources(package_files, built_for, subdir: 'metafx')
endif

# The package is also laid out in the build folder, where ./dev python finds it.
python_package = [extension]
foreach file : package_files
  python_package += custom_target(input: file, output: '@PLAINNAME@', command: ['cp', '@INPUT@', '@OUTPUT@'])
endforeach
alias_target('python-package', python_package)
