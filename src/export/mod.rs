//! Files for other viewers: the HTML timeline and Perfetto.
