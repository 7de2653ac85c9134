contract_common = static_library('contract_common', 'common.c', dependencies: sim_basics)

foreach name : ['captures', 'checkpoint', 'footprint', 'frees', 'lookup', 'pools', 'pressure', 'runtime']
  executable(name, name + '.c', link_with: contract_common, dependencies: test_program)
endforeach
