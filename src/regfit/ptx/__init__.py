"""Read, hold and print PTX; opcode facts; control flow; liveness."""
