// The signal that trims. Our handler stays installed, and the server sees the dispositions that it set.
#pragma once

// Takes the signal, and takes it again if something has replaced the handler by a raw system call.
void signal_take(void);
void signal_after_fork(void);
