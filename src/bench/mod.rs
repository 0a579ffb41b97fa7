//! A load generator for any rate-limit service.
