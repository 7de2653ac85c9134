command_buildable = false
