//! Starts and watches the traced program.
