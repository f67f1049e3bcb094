"""From a cube to labelled results: validate, apply a kernel to every run, label."""
