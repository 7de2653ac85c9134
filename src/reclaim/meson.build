shim_sources += files(
  'bypass.c', 'claim.c', 'copier.c', 'deferred.c', 'drain.c', 'footprint.c', 'frees.c', 'hazards.c', 'mover.c',
  'rescue.c', 'room.c', 'served.c', 'sleep.c', 'trim.c')
