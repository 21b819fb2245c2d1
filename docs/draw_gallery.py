"""Run the code of gallery.md, and keep its pictures in docs/gallery."""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

DOCS = Path(__file__).resolve().parent

if __name__ == "__main__":
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "gallery.md").read_text(), re.DOTALL)
    with TemporaryDirectory() as scratch, chdir(scratch):
        Path("artifacts").symlink_to(DOCS.parent / "artifacts")
        exec("".join(blocks), {})
        for path in Path("gallery").glob("*.png"):
            # A print's resolution would weigh on the repository.
            picture = Image.open(path).convert("RGB")
            picture.thumbnail((1500, 1500))
            picture.quantize().save(DOCS / path, optimize=True)
