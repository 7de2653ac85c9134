// The worker's side of the gate. It is shut only for a sleep or a quiet moment.
#pragma once

#include "gate/slot.h"

// Whether a call that counts as work is still running, such as a long copy.
bool gate_has_work_in_flight(void);

// Makes every call wait, if none is in flight or waiting and gate_work_done() is still `work_done`. NVML
// calls go on passing unless `holds_nvml`.
bool gate_hold_if_quiet(uint64_t work_done, bool holds_nvml);
// Makes new calls wait, whatever is in flight. False if a call is waiting already.
bool gate_hold_new_calls(bool holds_nvml);
bool gate_is_quiet(void);
// While new calls are held, lets them pass until that many which count as work have, or the deadline.
void gate_let_pass(unsigned work_calls, uint64_t deadline);
// For a call that is marked as in flight.
bool gate_take_pass(const struct gate_slot *slot);
// Whether a call is running that could take GPU memory.
bool gate_has_taker_in_flight(void);
bool gate_has_allocation_in_flight(void);
// From now on calls are answered where they can be, and the others send the worker a wake-up.
void gate_close(void);
// Stops answering calls in the driver's place, and waits for the answers under way. Then all calls wait.
void gate_hold(void);
void gate_open(void);
// Makes every call fail from now on, because the process will not wake again.
void gate_break(int error);

// While the gate is held, lets the calls of the thread that has set gate_is_guest pass.
void gate_admit_guest(bool admits);
bool gate_admits_guest(void);
// When a call first had to wait since gate_hold_new_calls, or 0.
uint64_t gate_first_call_held_at(void);
void gate_note_held_call(void);

bool gate_is_open(void);
bool gate_is_held(void);
bool gate_holds_nvml(void);
int gate_error(void);

// A call that is waiting, or NULL. One that is stuck in the sleeping driver counts too, though it sends no
// wake-up.
const struct gate_slot *gate_waiting_call(void);
