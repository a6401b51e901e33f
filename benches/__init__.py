"""Benchmarks, each beside a baseline from the same run. `benches/run` starts them."""
