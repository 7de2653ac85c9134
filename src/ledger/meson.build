ledger_sources = files(
  'blocks.c', 'contexts.c', 'modules.c', 'pools.c', 'record.c', 'sites.c', 'threads.c', 'timeline.c',
  'unwinder.c', 'vmm.c')
tracking_sources += ledger_sources
