"""`python -m oddl_jax` is the `oddl` command."""

import sys

from oddl_jax.cli.main import main

sys.exit(main())
