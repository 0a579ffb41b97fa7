//! Recorded traffic: reading it, replaying it, and fitting limits to it.
