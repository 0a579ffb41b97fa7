// What the admin API answers. Only the type checker reads this file.

/**
 * @typedef {{allowed: number, refused: number, shadowed: number}} CallCounts
 * @typedef {"granted" | "read_only" | "closed"} Access
 */

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {string | null} replica
 * @property {number} uptime_seconds
 * @property {Access} access
 * @property {boolean} counting
 * @property {boolean} shadow_mode
 * @property {CallCounts & {degraded: number, store_errors: number, invalid: number, latency: {counts: number[]}}} calls
 * @property {number[]} latency_bounds_micros
 * @property {(CallCounts & {domain: string, path: string})[]} busiest_rules
 * @property {Store} store
 * @property {{since: string | null, loads: number, last_load_failed: boolean, connection_fault: string | null}} rules
 */

/**
 * What one replica and the sum over all have in common.
 * @typedef {object} Figures
 * @property {CallCounts & {degraded: number, store_errors: number, invalid: number}} calls
 * @property {{domain: string, path: string}[]} busiest_rules
 */

/**
 * @typedef {object} Fleet
 * @property {number} replicas
 * @property {Figures["calls"]} calls
 * @property {Figures["calls"] & {scripts: number, script_seconds: number}} per_second
 * @property {number[]} latency
 * @property {{domain: string, path: string, per_second: CallCounts}[]} busiest_rules
 */

/**
 * @typedef {object} Store
 * @property {boolean} shared
 * @property {boolean} proven
 * @property {boolean} connected
 * @property {boolean} misconfigured
 * @property {string[]} faults
 * @property {number} scripts
 * @property {number} script_seconds
 */

/**
 * @typedef {object} RefusedKey
 * @property {string} domain
 * @property {string} descriptor
 * @property {string | null} override
 * @property {string | null} rule
 * @property {boolean} truncated
 * @property {number} refusals
 * @property {number} seconds_ago
 */

/**
 * @typedef {object} Rule
 * @property {string} path
 * @property {{text: string}[]} limits
 * @property {boolean} unlimited
 * @property {boolean} exempt
 * @property {boolean} shadow_mode
 * @property {boolean} quota_mode
 * @property {string[]} replaces
 */

/**
 * @typedef {object} Level
 * @property {string} text
 * @property {string} source
 * @property {boolean} share_threshold
 * @property {boolean} sensitive
 * @property {number | null} ipv4_prefix
 * @property {number | null} ipv6_prefix
 */

/**
 * @typedef {Rule & {domain: string, levels: Level[], calls: CallCounts}} RuleRow
 * @typedef {{loading: Loading, domains: string[], found: number, rules: RuleRow[]}} RulePage
 * @typedef {{severity: "error" | "warning", file: string, line: number | null, message: string}} Problem
 */

/**
 * @typedef {object} Loading
 * @property {string} source
 * @property {string | null} overlay
 * @property {string | null} in_force_since
 * @property {number} domains
 * @property {number} rules
 * @property {{at: string, succeeded: boolean, problems: Problem[], unlisted: number} | null} last_load
 * @property {number} loads_succeeded
 * @property {number} loads_failed
 */

/**
 * @typedef {object} Explained
 * @property {string} descriptor
 * @property {{entry: string, level: string, source: string}[]} steps
 * @property {Rule | null} rule
 * @property {{entry: string | null, cause: string, nearest: string | null} | null} miss
 * @property {{limit: {text: string}, key: string}[]} counters
 * @property {string[]} notes
 */

/**
 * @typedef {object} Counter
 * @property {string} domain
 * @property {string} descriptor
 * @property {string} key
 * @property {string[]} shared_by
 * @property {string | null} rule
 * @property {{text: string} | null} limit
 * @property {string | null} name
 * @property {number | null} used
 * @property {number} [held] Places or reservations, which are not in `used`.
 * @property {number | null} remaining
 * @property {number | null} reset_seconds
 * @property {{start: string, end: string}} [window] Only if it has ended.
 * @property {boolean} in_penalty
 */

/** @typedef {{shared: boolean, counters: Counter[], next?: string, still_spent?: Counter[]}} Counters */

/**
 * @typedef {object} Adjustment
 * @property {string} id
 * @property {"override" | "credit" | "block"} kind
 * @property {string} domain
 * @property {string} descriptor
 * @property {string} text
 * @property {string | null} until
 * @property {string} reason
 */

/** @typedef {{shared: boolean, adjustments: Adjustment[], next?: string}} Adjustments */

export {};
