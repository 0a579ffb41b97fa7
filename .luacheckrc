std = "lua51"
max_line_length = 120
read_globals = { "ARGV", "KEYS", "redis", "struct", "TERM_BYTES", "TERM_FORMAT" }

-- It declares those globals for the type checker, whose aliases cannot be split over lines.
files["lua/types.lua"] = { globals = read_globals, max_comment_line_length = false }
