"""Runs a tape's kernels as machine code, which LLVM makes in this process for this processor.

Kernels take their sizes and addresses as arguments, so a few dozen serve any step, and each compiles in milliseconds.
"""
