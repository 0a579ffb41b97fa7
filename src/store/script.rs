//! The files in `lua/`, joined into one chunk for each host.

use std::sync::LazyLock;

use super::term::{MARKS, PENALTY, RETAINED, STORED, Term};
use crate::limit::{Algorithm, Keyword};

pub static REDIS: LazyLock<String> =
    LazyLock::new(|| Term::lua_constants() + &chunk(include_str!("../../lua/redis.lua")));
pub static EMBEDDED: LazyLock<String> = LazyLock::new(|| chunk(include_str!("../../lua/embedded.lua")));
pub const CLAIM: &str = include_str!("../../lua/claim.lua");

/// Redis has no `require`, so this defines one in which each file is a branch, found by its name or its number. A file
/// costs nothing until it is asked for.
fn chunk(host: &str) -> String {
    let named = |name: &str, source| format!("if name == '{name}' then\n{source}end\n");
    let numbered =
        |number: u8, name: &str, source| format!("if name == {number} or name == '{name}' then\n{source}end\n");
    let mut chunk = String::from("local function require(name)\n");
    chunk += &named("driver", include_str!("../../lua/driver.lua"));
    chunk.extend(Algorithm::all().map(|it| numbered(it.number(), it.word(), it.script())));
    chunk += &numbered(MARKS, "marks", include_str!("../../lua/marks.lua"));
    chunk += &named("slots", include_str!("../../lua/slots.lua"));
    chunk += &numbered(RETAINED, "retained", include_str!("../../lua/retained.lua"));
    chunk += &numbered(STORED, "stored", include_str!("../../lua/stored.lua"));
    chunk += &named("holders", include_str!("../../lua/holders.lua"));
    chunk += &numbered(PENALTY, "penalty", include_str!("../../lua/penalty.lua"));
    chunk += &named("take_back", include_str!("../../lua/take_back.lua"));
    chunk += &named("muldiv", include_str!("../../lua/muldiv.lua"));
    chunk + "error('no such script: ' .. name)\nend\n" + host
}
