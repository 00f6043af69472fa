"""What the tests and the benchmarks share: real MXNet, seeded weights and exported models. Not shipped."""
