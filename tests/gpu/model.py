"""A decoder with the shapes of Llama and random weights: 8 GiB in bfloat16."""

import hashlib

import torch
from torch.nn import functional

WIDTH, HEADS, FEED_FORWARD, LAYERS, VOCABULARY, CONTEXT = 4096, 32, 11008, 20, 32000, 64
HEAD_WIDTH = WIDTH // HEADS
ON_GPU = {"device": "cuda", "dtype": torch.bfloat16}


def weight(*shape):
    return torch.empty(shape, **ON_GPU).normal_(std=0.02)


def normalize(x):
    return functional.rms_norm(x, (WIDTH,))


def rotate(x, angles):
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


def digest(tensor):
    return hashlib.sha256(tensor.float().cpu().numpy().tobytes()).hexdigest()


class Layer:
    def __init__(self):
        self.query_key_value, self.output = weight(3 * WIDTH, WIDTH), weight(WIDTH, WIDTH)
        self.gate_up, self.down = weight(2 * FEED_FORWARD, WIDTH), weight(WIDTH, FEED_FORWARD)
        self.keys, self.values = torch.zeros(2, HEADS, CONTEXT, HEAD_WIDTH, **ON_GPU)

    def __call__(self, x, position, angles, future):
        query, key, value = functional.linear(normalize(x), self.query_key_value).view(
            3, HEADS, 1, HEAD_WIDTH
        )
        self.keys.index_copy_(1, position, rotate(key, angles))
        self.values.index_copy_(1, position, value)
        scores = rotate(query, angles) @ self.keys.mT * HEAD_WIDTH**-0.5
        attended = scores.masked_fill(future, -torch.inf).softmax(-1) @ self.values
        x = x + functional.linear(attended.reshape(1, WIDTH), self.output)
        gate, up = functional.linear(normalize(x), self.gate_up).chunk(2, -1)
        return x + functional.linear(functional.silu(gate) * up, self.down)


class Model:
    def __init__(self):
        torch.manual_seed(0)
        self.embedding, self.head = weight(VOCABULARY, WIDTH), weight(VOCABULARY, WIDTH)
        self.layers = [Layer() for _ in range(LAYERS)]
        self.image, self.filters = weight(8, 64, 56, 56), weight(64, 64, 3, 3)
        self.positions = torch.arange(CONTEXT, device=self.head.device)
        speeds = 10000.0 ** -torch.linspace(0, 1, HEAD_WIDTH // 2, device=self.head.device)
        self.angles = torch.outer(self.positions, speeds.repeat(2)).to(self.head.dtype)
        # A step reads and writes only these, so that a graph can replay it.
        self.token, self.position = self.positions.new_zeros(1), self.positions.new_zeros(1)
        self.logits = torch.zeros(1, VOCABULARY, **ON_GPU)

    def step(self):
        x = self.embedding[self.token]
        angles, future = self.angles[self.position], self.positions > self.position
        for layer in self.layers:
            x = layer(x, self.position, angles, future)
        self.logits.copy_(functional.linear(normalize(x), self.head))
        self.token.copy_(self.logits.argmax(-1))
        self.position += 1

    def capture_step(self):
        """Return a function that does what step() does, by replaying a CUDA graph."""
        self.generate(self.step, 2)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.step()
        return graph.replay

    def generate(self, step, count):
        self.token.fill_(1)
        self.position.zero_()
        tokens = []
        for _ in range(count):
            step()
            tokens.append(self.token.item())
        return {"tokens": tokens, "logits": digest(self.logits)}

    def convolve(self):
        """This is cuDNN's part."""
        return digest(functional.conv2d(self.image, self.filters, padding=1))
