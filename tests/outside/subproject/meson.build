project('app', 'cpp', default_options: ['cpp_std=c++20', 'buildtype=plain'])

executable('app', '../main.cpp', dependencies: dependency('metafx-libtorch'))
executable('compiled', '../compiled.cpp', dependencies: dependency('metafx-compiled'))
