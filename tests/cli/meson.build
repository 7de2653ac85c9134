executable('tenant', 'tenant.c', dependencies: test_program)
shared_library('framework', 'framework.c', dependencies: test_program)
