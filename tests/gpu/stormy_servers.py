"""Correct servers that a careless trim would hang or change. argv names one, which runs under a storm."""

import ctypes
import faulthandler
import gc
import os
import sqlite3
import sys
import time

SECONDS = 3
driver = ctypes.CDLL("libcuda.so.1")


def pointer(value):
    return ctypes.c_void_p(value)


def frees_in_a_host_function():
    import torch

    stream, in_flight = torch.cuda.Stream(), {}
    weights = torch.ones(4096, 4096, device="cuda")
    forget = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda key: in_flight.pop(key) is None)
    torch.cuda.synchronize()

    def step(number):
        with torch.cuda.stream(stream):
            in_flight[number] = torch.ones_like(weights)
            mean = (in_flight[number] @ weights).mean()
            assert driver.cuLaunchHostFunc(pointer(stream.cuda_stream), forget, pointer(number)) == 0
        stream.synchronize()
        assert mean.item() == 4096

    return step


def allocates_while_a_stream_waits():
    import torch

    stream, flag = torch.cuda.Stream(), torch.zeros(1, dtype=torch.int32).pin_memory()

    def step(number):
        # The first loads the kernels, which waits for the GPU.
        flag[0] = 1 if number == 1 else number - 1
        shared = torch.ones(1 << 22, device="cuda")
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            address = ctypes.c_uint64(flag.data_ptr())
            assert driver.cuStreamWaitValue32_v2(pointer(stream.cuda_stream), address, number, 0) == 0
            time.sleep(0.002)
            total = (shared * 2).sum()
            shared.record_stream(stream)
            del shared
            flag[0] = number
            assert total.item() == 1 << 23

    return step


def has_an_allocator_in_python():
    import torch

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def allocate(size, _device, _stream):
        time.sleep(0.002)
        block = ctypes.c_void_p()
        driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size))
        return block.value

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def free(block, _size, _device, _stream):
        driver.cuMemFree_v2(pointer(block))

    torch.ones(1, device="cuda")
    kept = [allocate, free]
    pool = torch.cuda.MemPool(
        torch._C._cuda_customAllocator(*(ctypes.cast(each, ctypes.c_void_p).value for each in kept))
    )

    def step(_number):
        torch.ones(1 << 23, device="cuda")
        with torch.cuda.use_mem_pool(pool):
            kept.append(torch.ones(1 << 22, device="cuda"))
        assert kept[-1].mean().item() == 1
        # PyTorch empties no cache while a pool is in use, so some trims must fall outside that time.
        time.sleep(0.01)

    return step


def launches_a_graph_later():
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    ones = cupy.ones(1 << 22, "f")
    result = cupy.empty_like(ones)
    cupy.cuda.Device().synchronize()

    def step(_number):
        with stream:
            cupy.add(ones * 2, 0, out=result)
            # Holds the temporary's block, so that the capture need not allocate.
            temporary = cupy.empty_like(ones)
            stream.begin_capture()
            del temporary
            cupy.add(ones * 2, 1, out=result)
            time.sleep(0.02)
            graph = stream.end_capture()
            time.sleep(0.005)
            graph.launch()
            stream.synchronize()
        assert result[-1].get() == 3
        del graph
        time.sleep(0.01)

    return step


def commits_in_finalizers():
    import torch

    errors = []

    class Session:
        def __init__(self):
            self.database, self.cycle = sqlite3.connect(":memory:"), self

        def __del__(self):
            try:
                self.database.commit()
            except sqlite3.ProgrammingError as error:
                errors.append(error)

    def step(_number):
        Session()
        assert torch.ones(1 << 22, device="cuda").mean().item() == 1
        time.sleep(0.005)
        assert not errors, errors

    gc.collect()
    return step


def main():
    step = globals()[sys.argv[1]]()
    step(1)
    ends, number = time.monotonic() + SECONDS, 1
    print("ready", flush=True)
    while time.monotonic() < ends:
        faulthandler.dump_traceback_later(10, exit=True)
        step(number := number + 1)
    print(number, "steps", flush=True)
    os._exit(0)


main()
