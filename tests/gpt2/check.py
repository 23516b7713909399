#!/usr/bin/env python3
"""Compare GPT-2 in Soklyn with the transformers package: logits within 1e-2, and 30 identical greedy tokens.

    pip install torch transformers
    tests/gpt2/check.py [CARGO OPTION...]

It downloads openai-community/gpt2, which is 550 MB.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

MODEL = "openai-community/gpt2"
PROMPT = "The best way to learn how a neural network works is to"


def main() -> None:
    prompt = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL)(PROMPT)["input_ids"])
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange.safetensors")
        save_file({"prompt": prompt}, exchange)
        files = [hf_hub_download(MODEL, "model.safetensors"), str(exchange)]
        command = ["cargo", "test", "--quiet", *sys.argv[1:], "--test", "gpt2", "--", *files]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
        found = load_file(exchange)

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    with torch.no_grad():
        tokens = model.generate(prompt[None], max_new_tokens=30, do_sample=False, pad_token_id=50256)
        logits = model(tokens[:, :-1]).logits[0]
    errors = [
        float((found["logits"][: len(logits)] - logits).abs().max()),
        float((found["cached_logits"] - logits[len(prompt) - 1]).abs().max()),
    ]
    same = [torch.equal(found[name], tokens[0, len(prompt) :]) for name in ("plain", "cached")]
    print(f"without and with the cache: largest logit error {errors}, identical tokens {same}")
    sys.exit(not (all(error <= 1e-2 for error in errors) and all(same)))


if __name__ == "__main__":
    main()
