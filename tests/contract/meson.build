foreach name : ['captures', 'checkpoint', 'footprint', 'frees', 'lookup', 'pools', 'pressure', 'runtime']
  executable(name, name + '.c', dependencies: test_resources)
endforeach
