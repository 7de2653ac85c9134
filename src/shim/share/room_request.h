// A call of the server's that waits for the worker to find it room. There is one at a time.
//
// A handler may take the waiting thread away for good, so a request holds no lock and runs out unless
// renewed.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// For the server's thread, which is not in flight. Returns how much has been reserved for it there, between
// `least` and `wanted`; or 0 if there can't be enough, VACATE_WAIT has passed or the process is lost.
uint64_t room_request_wait(int device, uint64_t least, uint64_t wanted, const char *call);
// After the call has been made again. Does nothing unless this thread has a reservation.
void room_request_end(void);

struct room_request {
    enum {
        REQUEST_NONE,
        REQUEST_WAITING,
        REQUEST_GRANTED
    } state;
    unsigned serial;
    int device;
    uint64_t least, wanted;
};

// For the worker.
struct room_request room_request_read(void);
// 0 bytes refuses it.
void room_request_answer(const struct room_request *request, uint64_t bytes);
