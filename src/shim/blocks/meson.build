shim_sources += files(
  'arena.c',
  'backing.c',
  'fences.c',
  'ipc_anchors.c',
  'ipc_connection.c',
  'ipc_export.c',
  'ipc_import.c',
  'ipc_ties.c',
  'ipc_wire.c',
  'movable.c',
  'peer_copy.c',
  'peers.c',
  'pending_frees.c',
  'pieces.c',
  'stream_order.c',
)
tracking_sources += files('ipc_events.c', 'pool_blocks.c')
