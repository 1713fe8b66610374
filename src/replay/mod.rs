//! Simulates a run from its dependency graph.
