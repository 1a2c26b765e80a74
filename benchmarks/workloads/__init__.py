"""What each kernel of the suite is launched on. A workload is plain data, and needs no GPU to build."""
