//! Rules that a trace must keep.
