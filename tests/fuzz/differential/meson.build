executable('interpreter', 'blocks.c', 'far.c', 'graphs.c', 'interpreter.c', 'peer.c', 'pools.c', 'process.c',
  'script.c', 'streams.c', 'watchdog.c', 'work.c',
  dependencies: test_program)

foreach frame : ['1024', '65536']
  shared_module('plugin_' + frame, 'plugin.c', c_args: '-DFRAME_BYTES=' + frame, dependencies: test_program)
endforeach

shared_module('faulty', 'faulty.c', dependencies: test_program)
