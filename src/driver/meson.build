shim_sources += files(
  'destructors.c', 'driver.c', 'library.c', 'nvml.c', 'nvml_helper.c', 'nvml_helper_main.c')
