shim_sources += files('gate.c', 'stub.S')
