executable('server', 'server.c', 'bus_errors.c', 'children.c', 'descriptors.c', 'load.c', 'pools.c',
  dependencies: scenario_program)
executable('plugin_host', 'plugin_host.c', include_directories: includes, dependencies: test_program_unlinked)

foreach name : ['first', 'second']
  shared_library(name, 'plugin.c', c_args: '-DENTRY=run_' + name, dependencies: test_program)
endforeach

foreach name, chains : {'chaining': 1, 'direct': 0}
  shared_library(name, 'interposer.c',
    c_args: '-DCHAINS=@0@'.format(chains),
    dependencies: [cuda_headers, system_libraries])
endforeach

executable('filtered', 'filtered.c')
shared_library('nfs_locks', 'nfs_locks.c', override_options: 'b_sanitize=none')
