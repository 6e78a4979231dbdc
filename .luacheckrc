std = "lua51"
include_files = { "src/**/*.lua", "examples/**/*.lua" }
files["examples/gitops/argocd"].read_globals = { "obj" }

-- Redis defines the first three. The others are locals of common.lua, which precedes each script.
files["src/store/redis/scripts"].read_globals = {
  "redis", "KEYS", "ARGV",
  "due_key", "messages_key", "leases_key", "meta_key", "dictionaries_key",
  "NOT_FOUND", "PENDING", "RELEASING", "RETRY_TOKEN", "now_micros",
  "to_score", "to_micros", "append", "call_batch", "read_member", "find_member", "move_to_hash",
  "append_dictionary", "parse_lease", "is_awaiting_retry",
}
files["src/store/redis/scripts"].max_line_length = 100
-- 211 is "unused variable". The scripts that follow common.lua use its locals.
files["src/store/redis/scripts/common.lua"].ignore = { "211" }
