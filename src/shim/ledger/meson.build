ledger_sources = files(
  'blocks.c',
  'contexts.c',
  'pools.c',
  'record.c',
  'tallies.c',
  'threads.c',
  'ties.c',
  'timeline.c',
  'vmm.c',
)
tracking_sources += ledger_sources
shim_sources += files('graphs.c', 'totals.c')
