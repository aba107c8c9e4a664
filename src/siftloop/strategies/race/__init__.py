"""The default strategy: one belief about every candidate, and each job bought for what it can change."""
