sleeper = static_library('sleeper', 'sleeper.c', dependencies: scenario_program)
sleep_program = declare_dependency(link_with: sleeper, dependencies: scenario_program)

foreach name : ['anchors', 'asleep', 'faults', 'idle', 'interrupted', 'mappings', 'newer', 'process', 'rank', 'refusals', 'striker', 'movable']
  executable(name, name + '.c', dependencies: sleep_program)
endforeach
executable('server', 'server.c', export_dynamic: true, dependencies: sleep_program)
shared_library('eager', 'eager.c', dependencies: test_program)
