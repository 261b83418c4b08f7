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
sanitized_dep = declare_dependency(
  compile_args: ['-DMETAFX_EXTERN_OP_TABLE', sanitizers],
  link_args: sanitizers,
  dependencies: metafx_dep,
  link_with: static_library(
    'sanitized_op_table',
    '../tools/op_table.cpp',
    cpp_args: ['-D_GLIBCXX_ASSERTIONS', sanitizers],
    dependencies: metafx_dep,
    override_options: unoptimised,
    build_by_default: false,
  ),
)

suites = {
  'core': {
    'sources': files(
      'analysis/analysis_test.cpp',
      'analysis/device_test.cpp',
      'interpret/interpreter_test.cpp',
      'interpret/observers_test.cpp',
      'ir/graph_test.cpp',
      'ir/regions_test.cpp',
      'layering_test.cpp',
      'meta/meta_test.cpp',
      'op/op_test.cpp',
      'ops/coverage_test.cpp',
      'ops/ops_test.cpp',
      'passes/passes_test.cpp',
      'plan/kernel_plan_test.cpp',
      'plan/rotor_test.cpp',
      'report/report_test.cpp',
      'rewrite/rewrite_test.cpp',
      'support/support_test.cpp',
      'trace/proxy_test.cpp',
      'trace/raise_test.cpp',
    ),
    'dependencies': [sanitized_dep],
    'pch': 'pch/core.hpp',
  },
}
if simdjson.found()
  suites += {'io': {'sources': files('fuzz/fuzz_test.cpp', 'io/pt2_test.cpp', 'io/saved_graph_test.cpp', 'io/saved_plan_test.cpp'), 'dependencies': [sanitized_dep, simdjson]}}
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
  suites += {'cuda': {'sources': [files('cuda/toolkit_test.cpp'), kernels], 'dependencies': [metafx_cuda_dep, op_table_dep]}}
endif
if libtorch.found() and simdjson.found()
  suites += {
    'libtorch': {
      'sources': files(
        'libtorch/capture_test.cpp',
        'libtorch/checkpoint_test.cpp',
        'libtorch/counting_test.cpp',
        'libtorch/graph_module_test.cpp',
        'libtorch/load_module_test.cpp',
        'libtorch/measure_test.cpp',
        'libtorch/meta_info_test.cpp',
        'libtorch/models_test.cpp',
        'libtorch/neighbour_test.cpp',
        'libtorch/plan_test.cpp',
        'libtorch/pt2_test.cpp',
        'libtorch/random_graphs_test.cpp',
        'libtorch/rules_test.cpp',
        'libtorch/step_options_test.cpp',
        'libtorch/tracer_test.cpp',
        'libtorch/versions_test.cpp',
      ) + (metafx_cuda_dep.found() ? files('libtorch/gpu_test.cpp') : []),
      'dependencies': [metafx_libtorch_dep, metafx_cuda_dep, op_table_dep],
      # Most of a file's time goes to templates that they all instantiate, which a precompiled header does not save.
      'options': ['unity=on', 'unity_size=9'],
    },
  }
endif

built = []
foreach name, suite : suites
  program = executable(
    name + '_test',
    suite['sources'],
    dependencies: [test_dep, suite['dependencies']],
    cpp_pch: suite.get('pch', []),
    override_options: unoptimised + suite.get('options', []),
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
    dependencies: [metafx_libtorch_dep, op_table_dep],
    gnu_symbol_visibility: 'inlineshidden',
    cpp_args: cpp.get_supported_arguments('-fno-gnu-unique'),
    override_options: unoptimised,
    build_by_default: false,
  )
  plugins = []
  foreach name : ['first', 'second']
    plugins += shared_library(name, link_whole: plugin, dependencies: op_table_dep, link_args: '-Wl,--exclude-libs,libop_table.a', build_by_default: false)
  endforeach
  scripted += {'plugins': plugins}
endif

compat = []
needs = {'graphs': [metafx_dep]}
needs += simdjson.found() ? {'files': [metafx_dep, simdjson]} : {}
needs += metafx_cuda_dep.found() ? {'cuda': [metafx_cuda_dep]} : {}
needs += has_command ? {'profile': [metafx_libtorch_dep]} : {}
foreach name, dependencies : needs
  compat += executable(
    'compat_' + name,
    'compat' / name + '.cpp',
    cpp_args: source_dir,
    dependencies: [dependencies, op_table_dep],
    override_options: unoptimised,
    build_by_default: false,
  )
endforeach

scripted += {'headers': [compat[0]]}
if has_command
  scripted += {'command': [command], 'report': [command], 'compat': [command, compat], 'docs': [command], 'outside': [compat[0]]}
endif

foreach name, programs : scripted
  test(name, find_program('run.py'), args: [meson.project_build_root(), name], depends: programs, timeout: 3600)
  alias_target(name + '-tests', programs)
  built += programs
endforeach

alias_target('all-tests', built)
