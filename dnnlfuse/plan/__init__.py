"""What a plan is made of, and building one. Which kernel runs a node is decided in `kernels`."""
