//! Who waited for whom.
