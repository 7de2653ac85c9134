# What the shim and the command share. It needs only libc.
report_sources = files(
  'as_json.c', 'as_text.c', 'estimate.c', 'headline.c', 'json.c', 'map.c', 'ranking.c', 'report.c', 'snapshot.c',
  'stacks.c', 'suppressions.c', 'tables.c', 'text.c')
in_process_sources = files('in_process.c', 'own_names.c')
shim_sources += report_sources + in_process_sources

# What the command adds for `vacate report` and for naming frames.
naming_sources = []
naming_dependencies = []
