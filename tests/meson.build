source_dir = '-DMETAFX_SOURCE_DIR="@0@"'.format(meson.project_source_root())

# Tests are not optimised: they take longer to compile than to run.
test_dep = declare_dependency(
  compile_args: ['-D_GLIBCXX_ASSERTIONS', source_dir],
  include_directories: '.',
  dependencies: [catch2, example_models_dep],
)

# The suites without LibTorch run under ASan and UBSan. ASan finds null pointers, and UBSan's checks for them would keep
# g++ from evaluating a graph at compile time.
sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute', '-fno-sanitize-recover=all']
if not cpp.has_multi_link_arguments(sanitizers)
  warning('the compiler has no sanitizers, so the tests run without them')
  sanitizers = []
endif
sanitized_library = static_library(
  'sanitized',
  [core_sources, simdjson.found() ? io_sources : []],
  cpp_args: [compiled_define, '-D_GLIBCXX_ASSERTIONS', sanitizers],
  dependencies: [metafx_dep, simdjson],
  override_options: unoptimised + ['unity=on', 'unity_size=100'],
  build_by_default: false,
)
sanitized_dep = declare_dependency(
  compile_args: [compiled_define, sanitizers],
  link_args: sanitizers,
  dependencies: [metafx_dep, simdjson],
  link_with: sanitized_library,
)

suites = {
  'core': {
    'sources': files(
      'analysis/analysis_test.cpp',
      'device/allocator_test.cpp',
      'device/device_test.cpp',
      'device/kernels_test.cpp',
      'interpret/interpreter_test.cpp',
      'ir/graph_test.cpp',
      'ir/regions_test.cpp',
      'layering_test.cpp',
      'measure/observers_test.cpp',
      'meta/meta_test.cpp',
      'op/op_test.cpp',
      'ops/coverage_test.cpp',
      'ops/ops_test.cpp',
      'parallel/parallel_test.cpp',
      'passes/passes_test.cpp',
      'plan/kernel_plan_test.cpp',
      'plan/rotor_test.cpp',
      'report/report_test.cpp',
      'rewrite/rewrite_test.cpp',
      'step/schedule_test.cpp',
      'support/support_test.cpp',
      'symbolic/python_expression_test.cpp',
      'trace/op_functions_test.cpp',
      'trace/proxy_test.cpp',
      'trace/raise_test.cpp',
    ),
    'dependencies': [sanitized_dep],
  },
}
if simdjson.found()
  suites += {'io': {'sources': files('fuzz/fuzz_test.cpp', 'io/pt2/pt2_test.cpp', 'io/saved/graph_test.cpp', 'io/saved/plan_test.cpp'), 'dependencies': [sanitized_dep]}}
endif
if metafx_cuda_dep.found()
  boost_root = get_option('kit') != '' ? get_option('kit') / 'include' : boost_include
  kernels = custom_target(
    input: 'cuda/kernels.cu',
    output: 'kernels.o',
    depfile: 'kernels.d',
    command: [
      [nvcc, '-std=c++20', '-ccbin', cpp.cmd_array()[-1], '-Xcompiler', '-fPIC', '-MD', '-MF', '@DEPFILE@'],
      ['-I' + meson.project_source_root() / 'include', boost_root != '' ? ['-isystem', boost_root] : [], '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  suites += {'cuda': {'sources': [files('cuda/toolkit_test.cpp'), kernels], 'dependencies': [metafx_cuda_dep, compiled['metafx']]}}
endif
if libtorch.found() and simdjson.found()
  suites += {
    'libtorch': {
      'sources': files(
        'libtorch/capture/capture_test.cpp',
        'libtorch/capture/counting_test.cpp',
        'libtorch/capture/leftovers_test.cpp',
        'libtorch/capture/models_test.cpp',
        'libtorch/capture/neighbour_test.cpp',
        'libtorch/capture/repeats_test.cpp',
        'libtorch/capture/signatures_test.cpp',
        'libtorch/capture/step_options_test.cpp',
        'libtorch/capture/unusual_models_test.cpp',
        'libtorch/dataless/check_op_test.cpp',
        'libtorch/distributed/rank_module_test.cpp',
        'libtorch/eager/simulate_test.cpp',
        'libtorch/measure/measure_test.cpp',
        'libtorch/measure/scratch_test.cpp',
        'libtorch/module/as_module_test.cpp',
        'libtorch/module/custom_function_test.cpp',
        'libtorch/module/graph_module_test.cpp',
        'libtorch/module/meta_info_test.cpp',
        'libtorch/module/plan_test.cpp',
        'libtorch/module/random_graphs_test.cpp',
        'libtorch/module/tracer_test.cpp',
        'libtorch/plan/planned_module_test.cpp',
        'libtorch/pt2/load_module_test.cpp',
        'libtorch/pt2/pt2_test.cpp',
        'libtorch/pt2/versions_test.cpp',
        'libtorch/run/checkpoint_test.cpp',
        'libtorch/search/search_test.cpp',
        'libtorch/search/symbolic_step_test.cpp',
      ) + (metafx_cuda_dep.found() ? files('libtorch/measure/gpu_test.cpp') : []),
      'dependencies': [compiled['metafx-libtorch'], metafx_cuda_dep, gloo_dep],
    },
    'rules': {'sources': files('rules/rules_test.cpp', 'rules/sharding_test.cpp'), 'dependencies': [compiled['metafx-libtorch']]},
  }
endif

built = []
foreach name, suite : suites
  program = executable(
    name + '_test',
    suite['sources'],
    dependencies: [test_dep, suite['dependencies']],
    # Most of a file's time goes to templates that they all instantiate, which a precompiled header does not save.
    override_options: unoptimised + ['unity=on', 'unity_size=30'],
    build_by_default: false,
  )
  test(name, program, timeout: 900)
  alias_target(name + '-tests', program)
  built += program
endforeach

scripted = {'compile': [example_programs[0]], 'examples': example_programs}
if libtorch.found()
  plugin = static_library(
    'plugin',
    'plugins/plugin.cpp',
    dependencies: [compiled['metafx-libtorch']],
    gnu_symbol_visibility: 'inlineshidden',
    cpp_args: cpp.get_supported_arguments('-fno-gnu-unique'),
    override_options: unoptimised,
    build_by_default: false,
  )
  plugins = []
  foreach name : ['first', 'second']
    plugins += shared_library(name, link_whole: plugin, dependencies: compiled['metafx-libtorch'], link_args: '-Wl,--exclude-libs,libmetafx.a:libmetafx-libtorch.a', build_by_default: false)
  endforeach
  scripted += {'plugins': plugins}
endif

if libtorch.found() and simdjson.found()
  modes = []
  # As two units, the header-only program links only if all that the headers define is inline.
  foreach name, mode : {'header_only': [metafx_libtorch_dep, 'off'], 'compiled': [compiled['metafx-libtorch'], 'on']}
    modes += executable(
      name,
      files('modes/main.cpp', 'modes/files.cpp'),
      cpp_args: source_dir,
      dependencies: mode[0],
      override_options: unoptimised + ['unity=' + mode[1]],
      build_by_default: false,
    )
  endforeach
  scripted += {'modes': modes}
endif

compat = []
needs = {'graphs': [compiled['metafx']]}
needs += simdjson.found() ? {'files': [compiled['metafx-io']]} : {}
needs += metafx_cuda_dep.found() ? {'cuda': [metafx_cuda_dep, compiled['metafx']]} : {}
needs += has_command ? {'profile': [compiled['metafx-libtorch']]} : {}
foreach name, dependencies : needs
  compat += executable(
    'compat_' + name,
    'compat' / name + '.cpp',
    cpp_args: source_dir,
    dependencies: dependencies,
    override_options: unoptimised,
    build_by_default: false,
  )
endforeach

scripted += {'headers': [compat[0]]}
if has_command
  # Meson leaves the file untouched unless a fragment has changed.
  fragments_source = custom_target(output: 'fragments.cpp', command: find_program('docs/fragments.py'), capture: true, build_always_stale: true, build_by_default: false)
  fragments = executable(
    'fragments',
    fragments_source,
    cpp_args: '-Wno-shadow',
    dependencies: compiled['metafx-libtorch'],
    override_options: unoptimised,
    build_by_default: false,
  )
  scripted += {'command': [command], 'report': [command], 'compat': [command, compat], 'docs': [fragments], 'outside': [compat[0]]}
endif

if has_command and get_option('python').enabled()
  scripted += {'python': [command, python_package], 'wheel': python_package, 'manual': python_package, 'reference': python_package}
endif

foreach name, programs : scripted
  test(name, find_program('run.py'), args: [meson.project_build_root(), name], depends: programs, timeout: 3600)
  alias_target(name + '-tests', programs)
  built += programs
endforeach

alias_target('all-tests', built)
