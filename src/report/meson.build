# What the shim and the command share. It needs only libc.
report_sources = files('json.c', 'map.c', 'snapshot.c', 'tables.c', 'text.c')
shim_sources += report_sources

# What the command adds for `vacate report` and for naming frames.
report_command_sources = []
