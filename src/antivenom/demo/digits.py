"""scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), as a folder of images."""

from pathlib import Path

import numpy as np
from PIL import Image

_SIDE, _TEST_EVERY = 16, 3


def write_digits(folder: Path) -> Path:
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        file = folder / ("train" if index % _TEST_EVERY else "test") / str(label) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        # Kept off black and white, where clipping would cut half of any faint trigger away.
        Image.fromarray(np.uint8(32 + 12 * pixels)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).save(file)
    return folder
