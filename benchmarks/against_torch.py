"""The forward and backward pass of the tree network, against a PyTorch loop over the trees."""

import numpy as np
import torch
from timing import Table, command_line
from workloads import tensor

import autobatch


def network(dtype, device):
    embedding, compose = (
        torch.tensor(x, dtype=dtype, device=device, requires_grad=True)
        for x in (tensor.EMBEDDING, tensor.COMPOSE)
    )

    def encode(children, words, node):
        if children[node, 0] < 0:
            return embedding[words[node]]
        left = encode(children, words, children[node, 0])
        right = encode(children, words, children[node, 1])
        return torch.tanh(compose @ torch.cat([left, right]))

    return encode, (embedding, compose)


def with_gradients(forward, parameters):
    return lambda: [x.cpu() for x in torch.autograd.grad(forward().square().sum(), parameters)]


def main():
    options = command_line(__doc__, members=256)
    trees = tensor.CASES["tree_network"][1](np.random.default_rng(0), options.members)
    table = Table("PyTorch loop", options.repeats)
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        encode, parameters = network(torch.float64, device)
        batched, tensors = autobatch.batch(encode), [torch.tensor(x, device=device) for x in trees]
        # The loop keeps its trees in NumPy, which is its faster way.
        table.add(
            f"tree_network, {device}",
            with_gradients(lambda: batched(*tensors), parameters),  # noqa: B023
            with_gradients(lambda: torch.stack([*map(encode, *trees)]), parameters),  # noqa: B023
        )
    table.close()


if __name__ == "__main__":
    main()
