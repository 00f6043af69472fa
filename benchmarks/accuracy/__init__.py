"""How closely each quantizer's int8 ResNets follow the float ones: `python -m benchmarks.accuracy`."""
