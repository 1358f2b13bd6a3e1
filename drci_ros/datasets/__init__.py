"""Readers for labelled videos and images, in the layouts of the public data sets.

`layouts.find_clips` reads training data, and `benchmarks.find_benchmark` reads evaluation data.
"""
