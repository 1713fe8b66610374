//! Measures whether this machine can overlap work.
