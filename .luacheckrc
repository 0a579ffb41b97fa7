std = "lua51"
max_line_length = 120
read_globals = { "ARGV", "KEYS", "redis", "struct" }

-- It declares those globals for the type checker, whose aliases cannot be split over lines.
files["lua/types.lua"] = { globals = { "ARGV", "KEYS", "redis", "struct" }, max_comment_line_length = false }
