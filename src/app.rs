//! Wires the modules into a running server.
