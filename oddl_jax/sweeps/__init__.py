"""Many runs: planning them, launching them, and comparing their results. Imports no JAX."""
