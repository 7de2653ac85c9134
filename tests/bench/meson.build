foreach name : ['calls', 'sleeper']
  executable(name, name + '.c', dependencies: scenario_program)
endforeach
