tracking_sources += files(
  'array.c', 'asleep.c', 'asleep_nvml.c', 'context.c', 'graph.c', 'memory.c', 'pointer.c', 'pool.c', 'runtime.c',
  'stream.c', 'tracking.c', 'vmm.c')
