if simdjson.found()
  executable('growth', 'growth.cpp', dependencies: [metafx_dep, simdjson, op_table_dep], build_by_default: false)
endif

if libtorch.found() and simdjson.found()
  foreach name : ['planned', 'planner_growth', 'pretrained', 'speed']
    executable(name, name + '.cpp', dependencies: [metafx_libtorch_dep, op_table_dep, example_models_dep], build_by_default: false)
  endforeach
endif
