// Why a process waits or stays awake, in the words that status, ps, doctor and top share. Each function that
// adds text adds a phrase without a newline, and returns false if there is nothing to say.
#pragma once

#include "client/overview.h"
#include "report/text.h"

// "llm (pid 41, idle for 3 s) holds 9.00 GiB; ...": the largest others on the GPUs of that process.
bool why_add_holders(struct text *text, const struct overview *overview, const struct account *account);

// "cuLaunchKernel from health at app.py:12". It needs a whole snapshot.
bool why_add_last_work(struct text *text, const struct account *account);

// What is amiss: thrashing, a wait, a refusal, or a timed sleep that is long overdue. `overview` may be NULL.
bool why_add_trouble(struct text *text, const struct overview *overview, const struct account *account);
