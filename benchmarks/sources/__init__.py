"""Where the suite's kernels come from."""
