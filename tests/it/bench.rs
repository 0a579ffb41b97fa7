//! The commands that call a server, `call` and `bench`, and the benchmark table.

mod call;
mod load;
#[cfg(target_os = "linux")]
mod table;
