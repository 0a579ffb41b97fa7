//! TLS configurations from PEM files.
