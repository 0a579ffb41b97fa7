---@meta
-- Types for the checker. Nothing here runs.

--- What is asked of a counter. Times are in microseconds, and every number is a whole one of at most 2^53.
---@class Term
---@field step Step The algorithm.
---@field encoding integer 2 if the counter is a plain integer whose key names its window, and 3 if it is a set of holders.
---@field keep integer What becomes of the cost if the call is refused: 0 given back, 1 kept, 2 kept if it closes a window.
---@field veto boolean If the cost does not fit, the call is refused.
---@field trial boolean Nothing is charged, even if it fits.
---@field inherit integer|false It copies the previous step's counter: 1 if it is new, 2 if that has used more in this window.
---@field last boolean The call ends with this step.
---@field cost number 0 only looks. Below 0, it is given back.
---@field receipt number Above 0: the cost is an earlier one, and is charged or given back only as far as it still weighs.
---@field max_wait number The longest that the caller can wait for its turn.
---@field rate number
---@field period number
---@field capacity number
---@field start number With `finish` and `after`, the edges of this window and the next; 0 if multiples of the period.
---@field finish number
---@field after number

--- An algorithm: a pure function of a term, the time, a cost, and a counter's three numbers, all 0 in a new counter.
--- With `force`, it records a cost that does not fit. It returns:
---   fits     whether the cost fits; a cost of 0 fits if 1 would
---   left     what is left, not counting a cost that it charged; negative if overdrawn
---   reset    the time until the cost would fit or, if it does, until the counter is whole
---   receipt  what an undo of this charge must name
--- and, only if the counter changed, the time when it will be whole, and its three numbers.
---@alias Step fun(term: Term, now: number, cost: number, force: boolean, a: number, b: number, c: number, queue: Queue?): boolean, number, number, number, number?, number?, number?, number?

--- What a leaky bucket adds to a token bucket.
---@class Queue
---@field too_early fun(term: Term, backlog: number): number
---@field is_last fun(term: Term, at: number, backlog: number): boolean

--- How `src/store/term.rs` packs a term for Redis.
---@type string, integer
TERM_FORMAT, TERM_BYTES = "", 0

--- What Redis gives a script.
---@type string[]
KEYS = {}
---@type string[]
ARGV = {}
---@type { call: (fun(...): any), pcall: (fun(...): any) }
redis = nil
---@type { pack: (fun(format: string, ...): string), unpack: (fun(format: string, bytes: string, at: integer?): ...) }
struct = nil
