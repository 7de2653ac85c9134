foreach name : ['blocks', 'limits']
  executable(name, name + '.c', '../contract/two_devices.c', dependencies: test_resources)
endforeach
