if libtorch.found() and simdjson.found()
  foreach name : ['planned', 'pretrained']
    executable(name, name + '.cpp', dependencies: [metafx_libtorch_dep, op_table_dep], build_by_default: false)
  endforeach
endif
