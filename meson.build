project(
  'metafx',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.6',
  # Debian's lib/x86_64-linux-gnu is known only to Debian's own pkg-config and CMake.
  default_options: ['libdir=lib', 'cpp_std=c++20', 'buildtype=plain', 'optimization=2', 'b_ndebug=true', 'warning_level=3'],
)

fs = import('fs')
cpp = meson.get_compiler('cpp')
# A wheel has only the Python package.
is_whole_project = not meson.is_subproject() and not get_option('wheel')
add_project_arguments(cpp.get_supported_arguments('-Wshadow', '-Wconversion'), language: 'cpp')

# For a machine that is offline, and may have no pkg-config: see ./dev gpu-kit.
if get_option('kit') != ''
  kit = get_option('kit')
  add_project_link_arguments('-L' + kit / 'lib', '-Wl,-rpath,' + kit / 'lib', language: 'cpp')
  foreach name, libraries : {'boost': [], 'CLI11': [], 'nlohmann_json': [], 'simdjson': ['-lsimdjson'], 'catch2-with-main': ['-lCatch2Main', '-lCatch2']}
    meson.override_dependency(name, declare_dependency(compile_args: '-isystem' + kit / 'include', link_args: libraries, version: '3'))
  endforeach
endif

python_inputs = {}
if get_option('python').enabled()
  python = import('python').find_installation(pure: false)
  probe = run_command(python, files('python/build_inputs.py'), check: false)
  if probe.returncode() != 0 and get_option('wheel')
    # A source package is made without PyTorch, so only the build may fail.
    custom_target(output: 'needs-torch', command: [python, files('python/build_inputs.py')], build_by_default: true)
    subdir_done()
  endif
  assert(probe.returncode() == 0, probe.stderr())
  foreach line : probe.stdout().splitlines()
    python_inputs += {line.split('\t')[0]: line.split('\t')[1]}
  endforeach
endif

# The core. Boost's headers may also be on the compiler's own path, where the look-up does not find them.
boost = dependency('boost', include_type: 'system', required: false)
if 'boost_include' in python_inputs
  boost = declare_dependency(compile_args: '-isystem' + python_inputs['boost_include'])
elif not cpp.has_header('boost/hana/basic_tuple.hpp', dependencies: boost)
  boost = dependency('hana', include_type: 'system')
endif
boost_include = boost.found() ? boost.get_variable(system: 'includedir', pkgconfig: 'includedir', internal: 'includedir', default_value: '') : ''
metafx_dep = declare_dependency(include_directories: 'include', dependencies: boost)
meson.override_dependency('metafx', metafx_dep)

# What the system lacks comes from the wraps in subprojects/, unless metafx is itself a subproject.
simdjson = dependency('simdjson', include_type: 'system', required: get_option('command').enabled(), allow_fallback: is_whole_project)
if simdjson.found()
  metafx_io_dep = declare_dependency(dependencies: [metafx_dep, simdjson])
  meson.override_dependency('metafx-io', metafx_io_dep)
endif

# LibTorch's CMake package does not link under Meson, so its folder is found by its headers.
libtorch = dependency('', required: false)
if get_option('libtorch').allowed()
  roots = [python_inputs.get('torch_root', get_option('libtorch_root'))]
  if roots[0] == ''
    roots = run_command(find_program('scripts/libtorch-candidates'), check: true).stdout().splitlines()
  endif
  foreach root : roots
    api = root / 'include/torch/csrc/api/include'
    if not libtorch.found() and fs.exists(api / 'torch/torch.h')
      message('LibTorch:', root)
      libtorch_release = fs.hash(api / 'torch/version.h', 'sha256')
      libtorch_cflags = ['-isystem' + root / 'include', '-isystem' + api]
      libtorch_libs = ['-L' + root / 'lib', '-Wl,-rpath,' + root / 'lib', '-ltorch_cpu', '-lc10', '-pthread', '-ldl']
      # Nothing names a symbol of the library that registers CUDA's kernels.
      if fs.exists(root / 'lib/libtorch_cuda.so')
        libtorch_libs += '-Wl,--allow-shlib-undefined,--push-state,--no-as-needed,' + root / 'lib/libtorch_cuda.so' + ',--pop-state'
      endif
      libtorch = declare_dependency(compile_args: libtorch_cflags, link_args: libtorch_libs)
    endif
  endforeach
  if not libtorch.found() and (get_option('libtorch').enabled() or get_option('command').enabled() or get_option('libtorch_root') != '')
    error('LibTorch was not found: set -Dlibtorch_root to the folder that holds its include/ and lib/')
  endif
endif

if libtorch.found()
  # For files with vmap or jvp: the headers of functorch include it, and LibTorch does not ship it.
  nlohmann_json = dependency('nlohmann_json', include_type: 'system', required: get_option('command').enabled(), allow_fallback: is_whole_project)
  # LibTorch comes first, as the folder of Boost or simdjson may hold another.
  metafx_libtorch_dep = declare_dependency(dependencies: [libtorch, metafx_dep, simdjson, nlohmann_json])
  meson.override_dependency('metafx-libtorch', metafx_libtorch_dep)
endif

# The toolkit is found from nvcc, in NVIDIA's layout or conda's. No source of metafx itself needs that compiler.
nvcc = find_program('nvcc', required: get_option('cuda'))
cuda_runtime = dependency('', required: false)
metafx_cuda_dep = dependency('', required: false)
if nvcc.found()
  toolkit = fs.parent(fs.parent(nvcc.full_path()))
  if fs.is_dir(toolkit / 'targets' / host_machine.cpu_family() + '-linux')
    toolkit = toolkit / 'targets' / host_machine.cpu_family() + '-linux'
  endif
  libraries = [toolkit / 'lib', toolkit / 'lib64', toolkit / 'extras/CUPTI/lib64', toolkit / '../../extras/CUPTI/lib64']
  cudart = cpp.find_library('cudart_static', dirs: libraries, required: get_option('cuda'))
  cupti = cpp.find_library('cupti', dirs: libraries, required: get_option('cuda'))
  if cudart.found() and cupti.found()
    cuda_includes = []
    foreach folder : ['include', 'extras/CUPTI/include', '../../extras/CUPTI/include']
      cuda_includes += fs.is_dir(toolkit / folder) ? ['-isystem' + toolkit / folder] : []
    endforeach
    cuda_runtime = declare_dependency(
      compile_args: cuda_includes,
      dependencies: [cudart, dependency('dl'), dependency('threads'), cpp.find_library('rt', required: false)],
    )
    metafx_cuda_dep = declare_dependency(dependencies: [metafx_dep, cuda_runtime, cupti])
    meson.override_dependency('metafx-cuda', metafx_cuda_dep)
  endif
endif

has_command = false
if is_whole_project
  cli11 = dependency('CLI11', include_type: 'system', required: get_option('command'), allow_fallback: true)
  has_command = libtorch.found() and simdjson.found() and cli11.found()
endif

# The command needs the libraries anyway.
installs_libraries = is_whole_project and (get_option('libraries').enabled() or (get_option('libraries').auto() and has_command))
subdir('src')
if get_option('python').enabled()
  subdir('python/metafx')
endif

if is_whole_project
  subdir('packaging')

  example_models_dep = declare_dependency(include_directories: 'examples')
  gloo_dep = declare_dependency(compile_args: '-DUSE_C10D_GLOO', include_directories: include_directories('tools/ranks/declarations', is_system: true))
  subdir('examples')
  subdir('bench')

  if has_command
    command = executable(
      'metafx',
      'tools/subject.cpp',
      'tools/ranks/rank_run.cpp',
      'tools/ranks/launch.cpp',
      'tools/ranks/divided_subject.cpp',
      'tools/builtin.cpp',
      'tools/changed_subject.cpp',
      'tools/bench_command.cpp',
      'tools/commands.cpp',
      'tools/plan_command.cpp',
      'tools/search_command.cpp',
      'tools/sweep_command.cpp',
      'tools/run_command.cpp',
      'tools/main.cpp',
      dependencies: [compiled['metafx-libtorch'], example_models_dep, gloo_dep, cli11, cuda_runtime],
      cpp_args: cuda_runtime.found() ? ['-DMETAFX_HAS_CUDA'] : [],
      install: true,
    )
  endif

  catch2 = dependency('catch2-with-main', version: '>=3', include_type: 'system', required: get_option('tests'), default_options: ['tests=false', 'werror=false'])
  if catch2.found()
    subdir('tests')
  endif

  summary(
    {'.pt2 reader (simdjson)': simdjson.found(), 'capture (LibTorch)': libtorch.found(), 'CUDA observers (the toolkit)': metafx_cuda_dep.found(), 'command (both, and CLI11)': has_command, 'tests (Catch2)': catch2.found()},
    bool_yn: true,
  )
endif
