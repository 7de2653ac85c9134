base_sources = files(
  'characters.c',
  'folder.c',
  'log.c',
  'map.c',
  'name.c',
  'options.c',
  'parse.c',
  'protocol.c',
  'spelling.c',
  'units.c',
)
shim_sources += base_sources + files('bus_errors.c', 'host.c', 'process.c', 'result.c')
command_sources += base_sources + files('notes.c')
