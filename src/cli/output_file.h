#pragma once

#include "report/text.h"

// Writes the text, frees it and returns the exit status. NULL and "-" are standard output. A regular file is
// replaced in one step, so that no reader sees half of it and a failure leaves the old one.
int output_file_write(const char *path, struct text *text);
