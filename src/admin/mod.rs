//! The admin port: its API and dashboard.
