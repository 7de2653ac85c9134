cmocka = dependency('cmocka', required: false)
if not cmocka.found()
  warning('cmocka is not installed, so the unit tests will fail')
  subdir_done()
endif

unit_test = declare_dependency(
  include_directories: includes,
  link_with: static_library('base', base_sources, include_directories: includes),
  dependencies: [cmocka, system_libraries])

foreach name : ['folder', 'options', 'parse', 'protocol', 'units']
  executable('test_' + name, 'test_' + name + '.c', dependencies: unit_test)
endforeach
