"""`python -m experiments.main` is `oddl train`, for a checkout."""

import sys

from oddl_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
