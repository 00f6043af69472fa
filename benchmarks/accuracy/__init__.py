"""How closely quantized models follow the float ones: `python -m benchmarks.accuracy`."""
