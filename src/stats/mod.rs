//! Busy time, gaps and overlap: what a trace shows before anything is explained.
