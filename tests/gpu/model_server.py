"""Serves model.py over HTTP on loopback, each request on a new thread. Prints its port once ready."""

import json
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pynvml
import torch
from model import Model

TOKENS = 32
# Few, so that servers which are compared take turns often.
TIMED_TOKENS = 8


def health():
    pynvml.nvmlInit()
    try:
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        total = pynvml.nvmlDeviceGetMemoryInfo(device).total
    finally:
        pynvml.nvmlShutdown()
    return {"cuda_total": torch.cuda.mem_get_info()[1], "nvml_total": total}


def infer():
    return {name: model.generate(step, TOKENS) for name, step in steps.items()} | {"image": model.convolve()}


def tokens_per_second():
    speeds = {}
    for name, step in steps.items():
        began = time.perf_counter()
        model.generate(step, TIMED_TOKENS)
        speeds[name] = TIMED_TOKENS / (time.perf_counter() - began)
    return speeds


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"/health": health, "/infer": infer, "/speed": tokens_per_second}[self.path]())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
model = Model()
steps = {"eager": model.step, "graph": model.capture_step()}
with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print("port", server.server_port, flush=True)
    server.serve_forever()
