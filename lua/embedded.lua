-- The driver's host in the embedded store. Rust fills these tables, calls `decide` and reads them back.

local new_term, decide = require("driver") ---@cast decide function

local terms, steps, counters, out = {}, {}, {}, {}

return {
  steps = steps,
  counters = counters,
  out = out,
  ---@param number integer
  ---@param ... any
  define = function(number, ...)
    terms[number] = new_term(...)
  end,
  ---@param now number
  ---@param count integer
  decide = function(now, count)
    decide(now, terms, steps, count, counters, out)
  end,
}
