"""`python -m workbench`, the form that `torchrun` and `accelerate launch` take."""

import sys

from workbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
