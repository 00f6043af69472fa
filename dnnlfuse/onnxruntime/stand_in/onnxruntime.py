"""With this folder first on the path, `import onnxruntime` gives dnnlfuse's, in child processes too."""

from dnnlfuse.onnxruntime.import_hook import take_the_name

take_the_name()
