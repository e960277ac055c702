"""The mathematics of learning. torch and numpy only, so it runs on a bare GPU machine."""
