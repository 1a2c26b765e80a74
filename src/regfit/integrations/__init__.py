"""Put budgets and recipes into real builds: nvcc's, Triton's and Python's own."""
