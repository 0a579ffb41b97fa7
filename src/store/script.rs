//! The files in `lua/`, joined into one chunk for each host.

/// Redis has no `require`, so this defines one in which each file is a branch. A file costs nothing until it is
/// asked for.
macro_rules! chunk {
    ($host:literal) => {
        chunk!($host, "driver", "fixed_window", "sliding_window", "token_bucket", "leaky_bucket", "muldiv")
    };
    ($host:literal, $($module:literal),+) => {
        concat!(
            "local function require(name)\n",
            $("if name == '", $module, "' then\n", include_str!(concat!("../../lua/", $module, ".lua")), "end\n",)+
            "end\n",
            include_str!(concat!("../../lua/", $host, ".lua")),
        )
    };
}

pub const REDIS: &str = chunk!("redis");
pub const EMBEDDED: &str = chunk!("embedded");
pub const CLAIM: &str = include_str!("../../lua/claim.lua");
