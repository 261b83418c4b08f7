if libtorch.found() and simdjson.found()
  executable('pretrained', 'pretrained.cpp', dependencies: [metafx_libtorch_dep, op_table_dep], build_by_default: false)
endif
