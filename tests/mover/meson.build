foreach name : ['changes', 'kernel', 'locality', 'packing', 'plain_blocks', 'pool_order', 'pools', 'sharer', 'holder']
  executable(name, name + '.c', dependencies: sleep_program)
endforeach
executable('faults', 'faults.c', export_dynamic: true, dependencies: sleep_program)
executable('runtime_free', 'runtime_free.c', dependencies: [sleep_program, sim_runtime['13']])
