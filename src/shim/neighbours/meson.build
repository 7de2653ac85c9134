entry_sources = files('entry.c')
shim_sources += entry_sources + files('helper_client.c', 'meeting_folder.c', 'members.c', 'notices.c', 'queue.c',
  'restores.c')
shim_sources += files('holders.c', 'new_contexts.c')
