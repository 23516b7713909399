#!/usr/bin/env python3
"""Write `fixtures/expected.safetensors`: PyTorch's values for the losses, optimizers, schedules and precisions.

pip install torch safetensors
tests/training/expected.py
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

Tensors = dict[str, Tensor]
CLASS_WEIGHTS = torch.tensor([0.5, 2.0, 0.0, 1.0], dtype=torch.float64)
# The rows of each step's batch.
ROWS = (8, 8, 5, 8, 3, 8)


def normal(*shape: int) -> Tensor:
    """Values that an `f32` holds exactly."""
    return torch.randn(*shape).double()


def losses() -> Tensors:
    """Each loss and its gradient, for ordinary outputs and for outputs at 0, ±100 and ±1e4."""
    edges = [[0, 0, 0, 0], [100, -100, 0, 100], [-100, -100, 100, 0], [1e4, -1e4, 0, 100], [-1e4, 0, 1e4, 1e4]]
    outputs = {"ordinary": 2 * normal(5, 4), "extreme": torch.tensor(edges, dtype=torch.float64)}
    values, shares = normal(5, 4), normal(5, 4).softmax(-1).float().double()
    values[0] = 0
    classes, some_ignored = torch.tensor([3, 1, 2, 0, 0]), torch.tensor([3, 255, 1, 255, 0])
    entropy = functional.cross_entropy
    cases: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], Tensor]] = {
        "mse": (functional.mse_loss, values),
        "mae": (functional.l1_loss, values),
        "huber": (partial(functional.huber_loss, delta=0.75), values),
        "binary": (functional.binary_cross_entropy_with_logits, shares),
        "soft": (entropy, shares),
        "classes": (entropy, classes),
        "smoothed": (partial(entropy, label_smoothing=0.2), classes),
        "weighted": (partial(entropy, weight=CLASS_WEIGHTS), classes),
        "ignored": (partial(entropy, ignore_index=255), some_ignored),
        "all options": (partial(entropy, weight=CLASS_WEIGHTS, ignore_index=255, label_smoothing=0.2), some_ignored),
        "sequence": (lambda x, y: entropy(x.reshape(10, 2), y.flatten()), torch.randint(2, (5, 2))),
        "channels first": (lambda x, y: entropy(x.reshape(5, 2, 2), y, label_smoothing=0.1), torch.randint(2, (5, 2))),
    }
    found = {f"outputs/{kind}": output for kind, output in outputs.items()}
    for name, (loss, target) in cases.items():
        found[f"{name}/target"] = target
        for kind, output in outputs.items():
            leaf = output.clone().requires_grad_()
            value = loss(leaf, target)
            found[f"{name}/{kind}/loss"] = value
            found[f"{name}/{kind}/gradient"] = torch.autograd.grad(value, leaf)[0]
    return found


def flat(model: nn.Module) -> Tensor:
    return torch.cat([parameter.flatten() for parameter in model.parameters()])


def small_network() -> nn.Sequential:
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Tanh(), nn.Linear(7, 3)).double()


def optimizers(x: Tensor, y: Tensor) -> Tensors:
    """The parameters after six steps of each optimizer, and of each option of the trainer."""
    batches = [(x[step, :rows], y[step, :rows]) for step, rows in enumerate(ROWS)]

    def trained(
        make: Callable[[nn.Sequential], list[optim.Optimizer]],
        before_update: Callable[[nn.Sequential, list[optim.Optimizer], int], Any] = lambda *_: None,
        data: list[tuple[Tensor, Tensor]] = batches,
    ) -> Tensor:
        model = small_network()
        chosen = make(model)
        for step, (inputs, targets) in enumerate(data):
            model.zero_grad()
            functional.mse_loss(model(inputs), targets).backward()
            before_update(model, chosen, step)
            for optimizer in chosen:
                optimizer.step()
        return flat(model)

    def only(kind: Any, *args: Any, **options: Any) -> Callable[[nn.Sequential], list[optim.Optimizer]]:
        return lambda model: [kind(model.parameters(), *args, **options)]

    def apart(model: nn.Sequential) -> list[optim.Optimizer]:
        dense = [*model[0].parameters(), *model[3].parameters()]
        return [optim.AdamW(dense, 0.02, weight_decay=0.5), optim.SGD(model[1].parameters(), 0.2, 0.5)]

    def halve_at_step_3(_: nn.Sequential, chosen: list[optim.Optimizer], step: int) -> None:
        for optimizer in chosen:
            optimizer.param_groups[0]["lr"] *= 0.5 if step == 3 else 1.0

    def follow(rates: Tensor) -> Callable[[nn.Sequential, list[optim.Optimizer], int], None]:
        return lambda _, chosen, step: chosen[0].param_groups[0].update(lr=0.02 * float(rates[step]))

    joined = [(torch.cat([b[0] for b in part]), torch.cat([b[1] for b in part])) for part in (batches[:3], batches[3:])]
    cases = {
        "sgd": trained(only(optim.SGD, 0.1)),
        "momentum": trained(only(optim.SGD, 0.05, 0.8, weight_decay=0.1)),
        "nesterov": trained(only(optim.SGD, 0.05, 0.9, nesterov=True)),
        "adam": trained(only(optim.Adam, 0.02)),
        "adam options": trained(only(optim.Adam, 0.02, (0.0, 0.9), 1e-2, 0.1)),
        "amsgrad": trained(only(optim.Adam, 0.02, (0.8, 0.5), amsgrad=True)),
        "adamw": trained(only(optim.AdamW, 0.05)),
        "adamw options": trained(only(optim.AdamW, 0.02, (0.8, 0.5), 1e-2, 0.5, amsgrad=True)),
        "rmsprop": trained(only(optim.RMSprop, 0.002)),
        "rmsprop options": trained(only(optim.RMSprop, 0.01, 0.9, 1e-2, 0.1, 0.5)),
        "clip norm": trained(only(optim.SGD, 0.1), lambda m, *_: nn.utils.clip_grad_norm_(m.parameters(), 1.5)),
        "clip value": trained(only(optim.SGD, 0.1), lambda m, *_: nn.utils.clip_grad_value_(m.parameters(), 0.05)),
        "accumulate": trained(only(optim.Adam, 0.02, eps=1e-2), data=joined),
        "freeze": trained(lambda model: [optim.AdamW(model[1:].parameters(), 0.02, weight_decay=0.5)]),
        "two optimizers": trained(apart, halve_at_step_3),
        "scheduled": trained(only(optim.Adam, 0.02), follow(factors(partial(warm_cosine, 2, 6), 6))),
    }
    return {f"trained/{name}": values for name, values in cases.items()} | {"start": flat(small_network())}


def warm_cosine(warm_up: int, updates: int, optimizer: optim.Optimizer) -> lr_scheduler.LRScheduler:
    rise = lr_scheduler.LinearLR(optimizer, 1 / warm_up, total_iters=warm_up - 1)
    fall = lr_scheduler.CosineAnnealingLR(optimizer, updates - warm_up)
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warm_up])


def factors(make: Callable[[optim.Optimizer], Any], count: int, metrics: Tensor | None = None) -> Tensor:
    """The rate before each of `count` updates, starting from 1."""
    optimizer = optim.SGD([torch.zeros(1)], 1.0)
    scheduler, rates = make(optimizer), []
    for step in range(count):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step(*([] if metrics is None else [float(metrics[step])]))
    return torch.tensor(rates)


def schedules() -> Tensors:
    metrics = torch.tensor([5, 4, 4, 3.9999, 4.5, 3, 3, 3, 3, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2])
    return {
        "cosine": factors(partial(lr_scheduler.CosineAnnealingLR, T_max=19, eta_min=0.1), 20),
        "warm cosine": factors(partial(warm_cosine, 5, 20), 20),
        "exponential": factors(partial(lr_scheduler.ExponentialLR, gamma=0.9), 20),
        "step": factors(partial(lr_scheduler.StepLR, step_size=3, gamma=0.5), 20),
        "one cycle": factors(partial(lr_scheduler.OneCycleLR, max_lr=1.0, total_steps=20, cycle_momentum=False), 20),
        "plateau": factors(partial(lr_scheduler.ReduceLROnPlateau, factor=0.5, patience=2, min_lr=0.1), 20, metrics),
        "plateau metrics": metrics,
    }


def tf32(x: Tensor) -> Tensor:
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def precisions(x: Tensor, y: Tensor) -> Tensors:
    """The gradient with every operand of every product rounded, and the loss scaled for f16."""

    def gradient(rounded: Callable[[Tensor], Tensor], scale: float) -> Tensor:
        def round_in_place(tensor: Tensor) -> Tensor:
            return tensor + (rounded(tensor.detach()) - tensor.detach())

        def dense(layer: Any, inputs: Tensor) -> Tensor:
            product = round_in_place(inputs) @ round_in_place(layer.weight).T
            product.register_hook(rounded)
            return product + layer.bias

        model = small_network().float()
        output = dense(model[3], model[1:3](dense(model[0], x[0].float())))
        found = torch.autograd.grad(scale * functional.mse_loss(output, y[0].float()), list(model.parameters()))
        return torch.cat([each.flatten() for each in found]) / scale

    return {
        "gradient/F32": gradient(lambda t: t, 1),
        "gradient/Tf32": gradient(tf32, 1),
        "gradient/F16": gradient(lambda t: t.half().float(), 65536),
        "gradient/Bf16": gradient(lambda t: t.bfloat16().float(), 1),
    }


def main() -> None:
    torch.manual_seed(0)
    x, y = normal(len(ROWS), 8, 5), normal(len(ROWS), 8, 3)
    found = {"x": x, "y": y} | losses() | optimizers(x, y) | schedules() | precisions(x, y)
    path = Path(__file__).parent / "fixtures/expected.safetensors"
    save_file({name: value.detach().float().contiguous().clone() for name, value in found.items()}, path)


if __name__ == "__main__":
    main()
