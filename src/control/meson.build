shim_sources += files('actions.c', 'api.c', 'lifecycle.c', 'listener.c', 'trim_signal.c', 'worker.c')
