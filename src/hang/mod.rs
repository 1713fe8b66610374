//! Explains a stall from the calls that are open and the work that is unfinished.
