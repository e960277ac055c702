"""What every way of training shares: checked inputs, the run, checkpoints, the verdict and the result files."""
