//! Turns return addresses into frames.
