//! Merges the summaries of a job's ranks.
