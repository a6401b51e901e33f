"""Starts Sandur, real stores and real engines on loopback, and compares the rows they return."""
