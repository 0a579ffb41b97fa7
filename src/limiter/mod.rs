//! Decides calls.
