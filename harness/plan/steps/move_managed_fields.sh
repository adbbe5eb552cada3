# move_managed_fields OLD NEW. Each writer keeps its fields. It succeeds once nothing is left to move.
move_managed_fields() {
  local crd crds places place patch path is_done=yes
  crds=$(kueue_crds) || return
  for crd in $crds; do
    # Each line ends with the positions of the object's old entries.
    list "${crd%%.*}.$2.$group" '{.metadata.managedFields[*].apiVersion}' | awk -F '|' -v old="$group/$1" '{
      places = ""
      for (n = split($2, versions, " "); n > 0; n--) if (versions[n] == old) places = places " " (n - 1)
      if (places) print $1 "|" places
    }' >"$work/stale" || return
    while IFS= read -r places; do
      is_done=no patch=''
      for place in $places; do
        path="\"path\": \"/metadata/managedFields/$place/apiVersion\""
        patch+=",{\"op\": \"test\", $path, \"value\": \"$group/$1\"},{\"op\": \"replace\", $path, \"value\": \"$group/$2\"}"
      done
      # An object that was written meanwhile fails the test, and is found again.
      awk -F '|' -v places="$places" '$2 == places' "$work/stale" | patch_each --type json --patch "[${patch#,}]" || true
    done < <(cut -d '|' -f 2 "$work/stale" | sort -u)
  done
  [[ $is_done == yes ]]
}
