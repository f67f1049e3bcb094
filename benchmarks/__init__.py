"""Speed, memory and calibration studies. Run one as `python -m benchmarks.NAME`."""
