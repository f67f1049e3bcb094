"""The `cube.rpx` accessor."""
