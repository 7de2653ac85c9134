base_sources = files('folder.c', 'log.c', 'options.c', 'parse.c', 'protocol.c', 'spawn.c', 'units.c')
shim_sources += base_sources
shim_sources += files('bell.c', 'host.c', 'process.c')
