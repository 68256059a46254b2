"""Generated launch lines, played under torchrun and under trainit-torchrun."""
