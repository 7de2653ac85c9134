sim_basics = declare_dependency(
  include_directories: [include_directories('.', '../lib'), includes],
  dependencies: [cuda_headers, system_libraries])

# Like those of NVIDIA's libraries, their own references must not lead into a preloaded one.
sim_link_args = ['-Wl,-Bsymbolic', '-Wl,-z,nodelete']

sim_card = shared_library('simcard', 'card.c', 'fault.c',
  link_args: sim_link_args,
  dependencies: sim_basics)

sim_driver = shared_library('cuda',
  'cuda/arena.c',
  'cuda/array.c',
  'cuda/block.c',
  'cuda/capture.c',
  'cuda/checkpoint.c',
  'cuda/context.c',
  'cuda/copy.c',
  'cuda/copy_forms.c',
  'cuda/copy_lock.c',
  'cuda/core.c',
  'cuda/device.c',
  'cuda/event.c',
  'cuda/graph.c',
  'cuda/graph_nodes.c',
  'cuda/green.c',
  'cuda/handle.c',
  'cuda/host_memory.c',
  'cuda/huge_pages.c',
  'cuda/ipc.c',
  'cuda/launch.c',
  'cuda/lookup.c',
  'cuda/newer.c',
  'cuda/peers.c',
  'cuda/plain.c',
  'cuda/pointer.c',
  'cuda/pool.c',
  'cuda/queue.c',
  'cuda/span.c',
  'cuda/stream.c',
  'cuda/stream_values.c',
  'cuda/user_object.c',
  'cuda/vmm.c',
  soversion: '1',
  link_args: [sim_link_args, '-Wl,-fini=sim_tear_down'],
  link_with: sim_card,
  dependencies: sim_basics)

sim_nvml = shared_library('nvidia-ml', 'nvml.c',
  soversion: '1',
  link_args: sim_link_args,
  link_with: sim_card,
  dependencies: sim_basics)

sim_libraries = [sim_driver, sim_nvml]

# Two targets cannot share a name, so each splits libcudart.so.N in another place.
foreach major, name : {'12': ['lib', 'cudart.so'], '13': ['', 'libcudart.so']}
  sim_libraries += shared_library(name[1], 'runtime.c',
    name_prefix: name[0],
    name_suffix: major,
    c_args: '-DRUNTIME_VERSION=@0@000'.format(major),
    link_args: sim_link_args + ['-Wl,--default-symver'],
    dependencies: sim_basics)
endforeach

sim_static_runtime = static_library('cudart_static', 'runtime.c',
  c_args: '-DRUNTIME_VERSION=13000',
  dependencies: sim_basics)

support_library = static_library('support',
  '../lib/checks.c', '../lib/device.c', '../lib/kernels.c', '../lib/program.c',
  '../lib/shortages.c',
  pic: true,
  dependencies: sim_basics)

# For programs that load the driver themselves. The empty header puts the simulator first in the build order.
test_program_unlinked = declare_dependency(
  sources: custom_target(output: 'sim_built.h', command: ['touch', '@OUTPUT@'], depends: sim_libraries),
  link_with: support_library,
  dependencies: sim_basics)

# link_with would add a run path to the simulator, and the program could never meet a real driver.
link_by_name = '-Wl,-L' + meson.current_build_dir() + ',-l:'
test_program = declare_dependency(link_args: link_by_name + 'libcuda.so.1', dependencies: test_program_unlinked)
sim_runtime = {
  '12': declare_dependency(link_args: link_by_name + 'libcudart.so.12'),
  '13': declare_dependency(link_args: link_by_name + 'libcudart.so.13'),
}

test_resources = declare_dependency(
  link_with: static_library('resources', '../lib/resources.c', dependencies: sim_basics),
  dependencies: test_program)

executable('self_test', 'self_test.c', dependencies: test_program)
