//! Names the causes of lost time and ranks them by what their fixes would gain.
