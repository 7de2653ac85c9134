foreach name : ['captures', 'checkpoint', 'copies', 'footprint', 'frees', 'graphs', 'lookup', 'objects', 'pools',
  'pressure', 'runtime', 'waits']
  executable(name, name + '.c', dependencies: test_resources)
endforeach

foreach name : ['peer_access', 'peer_copies']
  executable(name, name + '.c', 'two_devices.c', dependencies: test_resources)
endforeach
