entry_sources = files('entry.c', 'precedence.c', 'rank_ties.c', 'rival_jobs.c')
shim_sources += entry_sources + files('entries.c', 'gpu_neighbours.c', 'helper_client.c', 'meeting_folder.c',
  'notices.c', 'queue.c')
