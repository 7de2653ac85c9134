sim_sources = files()

# -Bsymbolic: like the real driver's, its own references must not lead into a preloaded library.
sim_driver = shared_library('cuda', sim_sources + files('../support/program.c'),
  soversion: '1',
  link_args: '-Wl,-Bsymbolic',
  override_options: ['b_lundef=false'],
  dependencies: [cuda_headers, system_libraries])

support_library = static_library('support',
  files('../support/checks.c', '../support/device.c', '../support/kernels.c', '../support/program.c'),
  pic: true,
  dependencies: [cuda_headers, system_libraries])

# For programs that load the driver themselves.
test_program_unlinked = declare_dependency(
  include_directories: include_directories('.', '../support'),
  link_with: support_library,
  dependencies: [cuda_headers, system_libraries])

# link_with would add a run path to the simulator, and the program could never meet a real driver.
# So link by name, and let an empty generated header put the simulator first in the build order.
test_program = declare_dependency(
  sources: custom_target(output: 'driver_built.h', command: ['touch', '@OUTPUT@'], depends: sim_driver),
  link_args: ['-Wl,-L' + meson.current_build_dir() + ',-l:libcuda.so.1'],
  dependencies: test_program_unlinked)

sim_runtime = {'12': test_program_unlinked, '13': test_program_unlinked}
