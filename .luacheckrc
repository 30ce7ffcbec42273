std = "lua54"
max_line_length = 100

-- Declarations with no bodies.
files["services/meta"] = { unused = false, unused_args = false, ignore = { "241" } }
