//! Reads every kind of source into a trace.
