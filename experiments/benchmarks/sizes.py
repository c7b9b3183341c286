"""The problem sizes that both sides of the kernel benchmarks use."""

EXPERTS = (4, 16, 64)
MEMORY = 2000
PROBES = 64
LATENTS = 12
SCORED_ROWS = 8
SAMPLES = 1000
RESNET_ROWS = 32
UPDATES = 4
