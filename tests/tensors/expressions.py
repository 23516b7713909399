#!/usr/bin/env python3
"""Write expressions.jsonl: seeded random expressions, with PyTorch's value and first and second gradients.

    pip install torch
    tests/tensors/expressions.py

A line holds the inputs, then steps that each name an operation, the earlier values that it takes, and its numbers.
"""

import json
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

CASES = 160
Step = tuple[str, list[int], list[int]]

# Each takes its tensors and its numbers. Arguments are shifted or squashed to stay where the operation is smooth.
OPERATIONS: dict[str, Callable[[list[Tensor], list[int]], Tensor]] = {
    "exp": lambda x, n: x[0].tanh().exp(),
    "log": lambda x, n: (x[0].square() + 0.5).log(),
    "log1p": lambda x, n: x[0].sigmoid().log1p(),
    "sqrt": lambda x, n: (x[0].abs() + 0.25).sqrt(),
    "sin": lambda x, n: x[0].sin(),
    "cos": lambda x, n: (2.0 * x[0]).cos(),
    "erf": lambda x, n: x[0].erf(),
    "relu": lambda x, n: (x[0] - 0.0123).relu() + x[0],
    "softplus": lambda x, n: torch.nn.functional.softplus(x[0]),
    "clamp": lambda x, n: x[0].clamp(-0.4321, 0.6789) - x[0] / 3.0,
    "add": lambda x, n: x[0] + x[1],
    "sub": lambda x, n: x[0] - x[1],
    "mul": lambda x, n: x[0] * x[1],
    "div": lambda x, n: x[0] / (x[1].square() + 1.0),
    "pow": lambda x, n: (x[0].sigmoid() + 0.5).pow(x[1].tanh()),
    "maximum": lambda x, n: x[0].maximum(x[1] + 0.0123),
    "select": lambda x, n: torch.where(x[0] < x[1] + 0.0123, x[0].square(), x[1]),
    "masked_fill": lambda x, n: x[0].masked_fill(x[0] > 0.5123, -0.75),
    "matmul": lambda x, n: x[0] @ x[1],
    "sum": lambda x, n: x[0].sum(n, keepdim=True),
    "mean": lambda x, n: x[0].mean(n, keepdim=True),
    "max": lambda x, n: x[0].amax(n, keepdim=True),
    "min": lambda x, n: x[0].amin(n, keepdim=True),
    "var": lambda x, n: x[0].var(n, keepdim=True),
    "std": lambda x, n: x[0].std(n, keepdim=True),
    "norm": lambda x, n: torch.linalg.vector_norm(x[0], dim=n, keepdim=True),
    "softmax": lambda x, n: x[0].softmax(n[0]),
    "log_softmax": lambda x, n: x[0].log_softmax(n[0]),
    "largest": lambda x, n: x[0].gather(n[0], x[0].argmax(n[0], keepdim=True)),
    "index_select": lambda x, n: x[0].index_select(n[0], torch.tensor(n[1:])),
    "reshape": lambda x, n: x[0].reshape(n),
    "permute": lambda x, n: x[0].permute(n),
    "unsqueeze": lambda x, n: x[0].unsqueeze(n[0]),
    "slice": lambda x, n: x[0].movedim(n[0], 0)[n[1] :: n[2]].movedim(0, n[0]),
    "concat": lambda x, n: torch.cat(x, n[0]),
    "stack": lambda x, n: torch.stack(x, n[0]),
    "windows": lambda x, n: x[0].unfold(n[0], 2, 1).prod(-1).sum(n[0]),
}
PAIRS = ("add", "sub", "mul", "div", "pow", "maximum", "select", "matmul", "concat", "stack")
REDUCTIONS = ("sum", "mean", "max", "min", "var", "std", "norm")


def random_step(rng: random.Random, values: list[Tensor]) -> Step:
    name = rng.choice([*OPERATIONS, *PAIRS, "matmul", "permute", "slice"])
    shape = values[-1].shape
    axis = rng.randrange(len(shape))
    first = rng.choice([d for d in range(1, shape.numel() + 1) if shape.numel() % d == 0])
    numbers = {
        "reshape": [first, shape.numel() // first],
        "permute": rng.sample(range(len(shape)), len(shape)),
        "slice": [axis, rng.randrange(shape[axis]), rng.randint(1, 2)],
        "index_select": [axis, *rng.choices(range(shape[axis]), k=3)],
        **dict.fromkeys(REDUCTIONS, sorted({axis, rng.randrange(len(shape))})),
    }.get(name, [axis - len(shape)])
    operands = [len(values) - 1] + [rng.randrange(len(values))] * (name in PAIRS)
    return name, rng.sample(operands, len(operands)), numbers


def weighed(y: Tensor) -> Tensor:
    """A scalar whose gradient is neither uniform nor linear."""
    return (y.flatten() * torch.linspace(0.5, 1.5, y.numel(), dtype=y.dtype)).sin().sum()


def results(inputs: list[Tensor], steps: list[Step]) -> list[Tensor]:
    """The value, then each input's gradient, then each input's gradient of a function of those gradients."""
    inputs = [x.clone().requires_grad_() for x in inputs]
    values = list(inputs)
    for name, operands, numbers in steps:
        values.append(OPERATIONS[name]([values[i] for i in operands], numbers))
    # Every input takes part, so that each has both gradients.
    loss = weighed(values[-1]) + torch.stack([weighed(x) for x in inputs]).sum()
    first = torch.autograd.grad(loss, inputs, create_graph=True)
    second = torch.autograd.grad(torch.stack([weighed(g) for g in first]).sum(), inputs)
    return [x.detach() for x in (values[-1], *first, *second)]


def plain(x: Tensor) -> dict[str, Any]:
    return {"shape": list(x.shape), "values": [float(f"{v:.6g}") for v in x.flatten().tolist()]}


def random_case(rng: random.Random) -> dict[str, Any] | None:
    dims = [rng.choice((2, 3, 4)) for _ in range(rng.randint(1, 3))]
    shapes = [[rng.choice((1, d, d)) for d in dims[rng.randrange(len(dims)) :]], [dims[-1], 3], dims]
    draws = [[round(rng.uniform(-1.5, 1.5), 3) for _ in range(math.prod(shape))] for shape in shapes]
    values = [torch.tensor(draw, dtype=torch.float64).reshape(shape) for draw, shape in zip(draws, shapes)]
    inputs, steps, length = list(values), list[Step](), rng.randint(4, 9)
    while len(steps) < length:
        name, operands, numbers = random_step(rng, values)
        if name in ("var", "std") and math.prod(values[-1].shape[axis] for axis in numbers) == 1:
            continue
        try:
            y = OPERATIONS[name]([values[i] for i in operands], numbers)
        except (RuntimeError, IndexError):
            continue
        if 1 <= y.dim() <= 4 and 2 <= y.numel() <= 72:
            values.append(y)
            steps.append((name, operands, numbers))
    exact, rough = results(inputs, steps), results([x.float() for x in inputs], steps)
    # Where PyTorch's own f32 strays from its f64, the expression is at a tie or badly conditioned.
    if not all((a - b).abs().max() <= 2e-5 * max(1.0, float(a.abs().max())) for a, b in zip(exact, rough)):
        return None
    return {"inputs": [plain(x) for x in inputs], "steps": steps, "expected": [plain(x) for x in exact]}


def main() -> None:
    rng, lines = random.Random(0), list[str]()
    while len(lines) < CASES:
        if case := random_case(rng):
            lines.append(json.dumps(case, separators=(",", ":")) + "\n")
    unused = [name for name in OPERATIONS if f'"{name}"' not in "".join(lines)]
    assert not unused, unused
    Path(__file__).with_suffix(".jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
