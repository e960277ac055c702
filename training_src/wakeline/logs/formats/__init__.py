"""Every file format, read into named columns of numbers."""
