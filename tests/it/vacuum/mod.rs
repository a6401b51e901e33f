//! Black-box tests of vacuum.
