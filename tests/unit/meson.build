cmocka = dependency('cmocka', required: false)
if not cmocka.found()
  warning('cmocka is not installed, so the unit tests will fail')
  subdir_done()
endif

unit_test = declare_dependency(
  include_directories: includes,
  link_with: static_library('base', base_sources, include_directories: includes),
  dependencies: [cmocka, system_libraries])

foreach name : ['folder', 'options', 'parse', 'protocol', 'time_limit', 'units']
  executable('test_' + name, 'test_' + name + '.c', dependencies: unit_test)
endforeach

executable('test_ledger', 'test_ledger.c',
  link_with: static_library('ledger', ledger_sources, '../../src/base/process.c',
    include_directories: includes,
    dependencies: cuda_headers),
  dependencies: [unit_test, cuda_headers])

executable('test_job_hold', 'test_job_hold.c', '../../src/shim/sleep/job_hold.c', entry_sources,
  dependencies: [unit_test, cuda_headers])
executable('test_member', 'test_member.c', policy_sources, entry_sources, dependencies: unit_test)
executable('test_rank_ties', 'test_rank_ties.c', entry_sources, dependencies: unit_test)
executable('test_rival_jobs', 'test_rival_jobs.c', entry_sources, dependencies: unit_test)
