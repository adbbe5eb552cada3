# Patches each object of a `list` on standard input. One that has gone meanwhile is no error.
patch_each() {
  awk -F '|' '{
    split($1, it, " ")
    printf "{\"apiVersion\": \"%s\", \"kind\": \"%s\", \"metadata\": {\"name\": \"%s\", \"namespace\": \"%s\"}}\n", it[1], it[2], it[3], it[4]
  }' >"$work/each.json" || return
  [[ -s $work/each.json ]] || return 0
  anywhere patch --filename "$work/each.json" "$@" >/dev/null 2>"$work/errors" ||
    { grep -q NotFound "$work/errors" && ! grep -v NotFound "$work/errors" >&2; } || { cat "$work/errors" >&2 && return 1; }
}
