//! Black-box tests of optimize.
