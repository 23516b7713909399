#!/usr/bin/env python3
"""Compare the example's ResNet-18 with timm's, on two photographs. It downloads the weights (47 MB) once.

    pip install torch timm safetensors scikit-image
    tests/resnet18/check.py [CARGO_OPTION...]

The logits must be within 1e-3, and the file that Soklyn saves must load strictly and hold the same values.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from skimage import data

TOLERANCE = 1e-3


def main() -> None:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    published = load_file(weights)
    model = timm.create_model("resnet18.a1_in1k").eval()
    model.load_state_dict(published)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(Image.fromarray(photo)) for photo in (data.chelsea(), data.coffee())])
    expected = model(pixels).detach().numpy()

    with tempfile.TemporaryDirectory() as folder:
        pixels.numpy().tofile(Path(folder, "pixels"))
        command = ["cargo", "test", "-q", *sys.argv[1:], "--test", "resnet18", "--", weights, folder]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
        logits = numpy.fromfile(Path(folder, "logits"), numpy.float32).reshape(expected.shape)
        saved = load_file(Path(folder, "saved.safetensors"))

    model.load_state_dict(saved, strict=True)
    changed = [
        key for key, value in published.items() if saved[key].dtype != value.dtype or not saved[key].equal(value)
    ]
    error = numpy.abs(logits - expected).max()
    print(f"the logits differ by at most {error:.1e}; {len(changed)} of {len(saved)} saved tensors changed")
    sys.exit(bool(changed) or not error <= TOLERANCE)  # a NaN fails


if __name__ == "__main__":
    main()
