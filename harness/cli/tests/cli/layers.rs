//! The structure of the source: no two modules of a crate depend on each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use crate::user::{entries, in_repository};

/// By module at the top of a crate, those that it names. Its unit tests do not count.
fn dependencies(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let name = |path: &Path| path.file_stem().unwrap().to_string_lossy().into_owned();
    let modules = Vec::from_iter(
        entries(source).into_iter().filter(|it| !["lib", "main"].contains(&&*name(it))),
    );
    let named_in = |module: &Path| {
        let files = walkdir::WalkDir::new(module).into_iter().map(|it| it.unwrap().into_path());
        let mut named = BTreeSet::new();
        for file in files.filter(|it| it.extension() == Some("rs".as_ref()) && name(it) != "tests")
        {
            let text = fs::read_to_string(&file).unwrap();
            let is_at_top = file == module || file == module.join("mod.rs");
            for statement in text.split("#[cfg(test)]").next().unwrap().split(';') {
                let tree = statement
                    .split_once("use crate::")
                    .or(statement.split_once("use super::").filter(|_| is_at_top));
                named.extend(tree.into_iter().flat_map(|it| first_segments(it.1)));
            }
        }
        named.remove(&name(module));
        named
    };
    modules.iter().map(|it| (name(it), named_in(it))).collect()
}

/// `a` and `d`, of `{a::{b, c}, d}`.
fn first_segments(tree: &str) -> Vec<String> {
    let mut depth = 0;
    let branches = tree.trim_start_matches('{').split(|it| {
        depth += i32::from(it == '{') - i32::from(it == '}');
        it == ',' && depth == 0
    });
    branches.map(|it| it.trim().split([':', '}', ' ']).next().unwrap().into()).collect()
}

/// What is left when every module that depends on none of the rest is taken away.
fn in_cycles(mut modules: BTreeMap<String, BTreeSet<String>>) -> Vec<String> {
    while let Some(leaf) = modules.iter().find(|it| !it.1.iter().any(|it| modules.contains_key(it)))
    {
        modules.remove(&leaf.0.clone());
    }
    modules.into_keys().collect()
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    for root in entries(&in_repository("harness")).into_iter().chain([in_repository("suites")]) {
        assert_eq!(in_cycles(dependencies(&root.join("src"))), [""; 0], "{root:?}");
    }
}

#[test]
fn a_cycle_would_be_found() {
    let source = tempfile::tempdir().unwrap();
    for (name, text) in
        [("a.rs", "use crate::{c::{X, Y}, b};"), ("b.rs", "use super::a::Z;"), ("c.rs", "")]
    {
        fs::write(source.path().join(name), text).unwrap();
    }
    assert_eq!(in_cycles(dependencies(source.path())), ["a", "b"]);
}
