project('vacate', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 1.0.1',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

if host_machine.system() != 'linux' or host_machine.cpu_family() != 'x86_64'
  error('vacate runs on x86-64 Linux only, because its call stubs are written in assembly; this is @0@ @1@'
    .format(host_machine.cpu_family(), host_machine.system()))
endif

cc = meson.get_compiler('c')
python = find_program('python3')
add_project_arguments('-D_GNU_SOURCE', '-DVACATE_VERSION="@0@"'.format(meson.project_version()), language: 'c')

found = run_command(python, files('src/driver/find_headers.py'), get_option('toolkit_include'), check: false)
if found.returncode() != 0
  error(found.stderr().strip())
endif
cuda_include = found.stdout().strip()
cuda_headers = declare_dependency(compile_args: ['-isystem', cuda_include])

system_libraries = [dependency('threads'), cc.find_library('dl')]
includes = include_directories('src', 'src/shim', 'include')

# Each layer adds its files to one of these.
shim_sources = []
tracking_sources = []
command_sources = []
foreach layer : ['base', 'driver', 'record', 'report', 'helper', 'symbols', 'client', 'cli']
  subdir('src' / layer)
endforeach
foreach layer : ['arch/x86_64', 'gate', 'ledger', 'stacks', 'room', 'blocks', 'mover', 'reclaim', 'frameworks',
  'sleep', 'actions', 'share', 'worker', 'process', 'hooks', 'intercept']
  subdir('src/shim' / layer)
endforeach

# An allocation passes a dozen small functions in these files, and inlining them saves a quarter of its cost.
# The rest has assembly that link-time optimisation would break, and other compilers need a special linker.
# Gathering two counters into a vector takes more instructions than adding to each.
across_files = cc.get_id() == 'gcc' ? ['-flto=auto', '-fno-tree-slp-vectorize'] : []
tracking = static_library('tracking', tracking_sources,
  include_directories: includes,
  dependencies: cuda_headers,
  c_args: across_files,
  gnu_symbol_visibility: 'hidden',
  pic: true)

# nodelete: its threads and handlers outlive any dlclose. The entry point runs it as the NVML helper.
shim = shared_library('vacate', shim_sources,
  objects: tracking.extract_all_objects(recursive: false),
  include_directories: includes,
  dependencies: [cuda_headers, system_libraries],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--version-script=' + export_map_path, '-Wl,-z,now,-z,nodelete,-e,helper_entry', across_files],
  link_depends: export_map,
  override_options: ['b_lto=false'],
  install: true)

if command_buildable
  command = executable('vacate', command_sources,
    include_directories: includes,
    dependencies: [command_dependencies, cuda_headers, system_libraries],
    install: true)
endif

install_headers('include/vacate.h')
subdir('packaging')

if get_option('tests')
  foreach folder : ['sim', 'contract', 'devices', 'tracking', 'sleep', 'tracking/conditions', 'unit', 'cli/report',
    'cli', 'fuzz', 'gpu', 'bench', 'cli/compatibility', 'sleep/moments', 'sleep/random',
    'python', 'mover', 'share', 'fuzz/differential']
    subdir('tests' / folder)
  endforeach
endif
