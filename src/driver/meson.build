shim_sources += files('driver.c', 'library.c', 'nvml.c', 'nvml_helper.c', 'nvml_helper_main.c')
