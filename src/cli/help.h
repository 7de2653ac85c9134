// The help texts. Each function returns the exit status.
#pragma once

#include "cli/command.h"

bool help_is_asked(const char *word);
int help_print_overview(void);
int help_print_command(const struct command *command);
