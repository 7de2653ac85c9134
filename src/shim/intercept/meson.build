shim_sources += files('entry_points.c', 'exports.c', 'lookup.c', 'memory_takers.c', 'runtime_exports.c')
shim_sources += custom_target(
  output: 'exported_functions.h',
  input: ['entry_points.c', '../sleep/nvml_answers.c', '../arch/x86_64/stub.S'],
  command: [python, files('list_exports.py'), '@OUTPUT@', cuda_include, '@INPUT@'])
export_map = files('exports.map')
export_map_path = meson.current_source_dir() / 'exports.map'
