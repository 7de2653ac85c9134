// Telling the others of a member's step, and logging what they answer. For the worker.
#pragma once

#include "share/member.h"

// Once the entry is published.
void asking_send_notices(const struct member *member, const struct member_action *action,
                         const struct neighbours *neighbours);

// An answer may come after the room that it tells of, and so after the ask has been withdrawn.
bool asking_expects_answers(void);
void asking_hear_answers(const struct neighbours *neighbours);
