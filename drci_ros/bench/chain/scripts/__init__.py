"""The baselines. Each runs by its path and imports nothing from this package."""
