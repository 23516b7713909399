"""Compiles matrix products with Triton and writes their PTX beside this file. It needs no GPU.

Kernels that we wrote could share a misreading of the PTX manual with the simulator; these cannot.
"""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TILE = 32
POINTERS = {"f16": "*fp16", "bf16": "*bf16", "tf32": "*fp32"}


def product(a: tl.tensor, b: tl.tensor, c: tl.tensor, columns: int, depth: int, tile: tl.constexpr) -> None:
    """c = a @ b for row-major matrices. A program makes one square tile of c; `depth` may end within a tile."""
    row = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    column = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for first in range(0, depth, tile):
        k = first + tl.arange(0, tile)
        left = tl.load(a + row * depth + k[None, :], mask=k[None, :] < depth, other=0.0)
        right = tl.load(b + k[:, None] * columns + column, mask=k[:, None] < depth, other=0.0)
        total = tl.dot(left, right, total, input_precision="tf32")
    tl.store(c + row * columns + column, total)


def compile_product(pointer: str) -> str:
    """Returns the PTX, without comments or debug information, under a header that gives its shared bytes."""
    signature = {"a": pointer, "b": pointer, "c": "*fp32", "columns": "i32", "depth": "i32", "tile": "constexpr"}
    # Triton uses cp.async only when it knows that the pointers and sizes are multiples of 16.
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(5)}
    kernel = triton.compile(
        ASTSource(triton.jit(product), signature, constexprs={"tile": TILE}, attrs=aligned),
        target=GPUTarget("cuda", 80, 32),
        options={"num_warps": 2, "num_stages": 3},
    )
    code = re.split(r"^\s*\.(?:file|section)\b", kernel.asm["ptx"], maxsplit=1, flags=re.MULTILINE)[0]
    lines = (" ".join(line.split("//")[0].split()) for line in code.splitlines())
    kept = [line for line in lines if line and not re.match(r"\.loc\b|\$L__(tmp|func_)", line)]
    header = [f"// Shared bytes: {kernel.metadata.shared}", f"// Made by generate.py with Triton {triton.__version__}."]
    return "\n".join([*header, *kept, ""])


if __name__ == "__main__":
    for name, pointer_type in POINTERS.items():
        (Path(__file__).parent / f"{name}.ptx").write_text(compile_product(pointer_type))
