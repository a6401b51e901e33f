//! Black-box tests of inspect.
