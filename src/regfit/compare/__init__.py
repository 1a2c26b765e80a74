"""Hold kernels against a baseline or against another build, and say why they differ."""
