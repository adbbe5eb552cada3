//! The structure of the source: at no depth do the modules of one folder depend on each other in a
//! cycle. A module may use the one that contains it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use rstest::rstest;
use syn::{UseTree, visit::Visit};

use crate::user::{entries, in_repository};

/// The path of a module from the root of its crate, or a path as the source writes it.
type Segments = Vec<String>;

/// The paths that one file names, outside its unit tests.
#[derive(Default)]
struct Paths(Vec<Segments>);

impl Paths {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(it) => self.add_tree(&with(&it.ident), &it.tree),
            UseTree::Group(it) => it.items.iter().for_each(|it| self.add_tree(prefix, it)),
            UseTree::Name(it) => self.0.push(with(&it.ident)),
            UseTree::Rename(it) => self.0.push(with(&it.ident)),
            UseTree::Glob(_) => self.0.push(prefix.into()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_use_tree(&mut self, tree: &UseTree) {
        self.add_tree(&[], tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn modules_in(source: &Path) -> BTreeMap<Segments, Paths> {
    let mut modules = BTreeMap::new();
    for file in walkdir::WalkDir::new(source).into_iter().map(|it| it.unwrap().into_path()) {
        let relative = file.strip_prefix(source).unwrap().to_string_lossy();
        let is_test = |name: &str| name.split(['/', '_']).any(|word| word == "tests");
        let Some(name) = relative.strip_suffix(".rs").filter(|it| !is_test(it)) else { continue };
        let module = name.split('/').filter(|it| !["lib", "main", "mod"].contains(it));
        let paths: &mut Paths = modules.entry(module.map(String::from).collect()).or_default();
        paths.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
    }
    modules
}

/// The module that a path leads to from another. It follows a name that a module exports again.
fn resolve(modules: &BTreeMap<Segments, Paths>, from: &[String], path: &[String]) -> Segments {
    let mut module = from.to_vec();
    for segment in path {
        let child = [&module[..], std::slice::from_ref(segment)].concat();
        match segment.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if modules.contains_key(&child) => module = child,
            _ => {
                let is_import = |it: &&Segments| it.len() > 1 && it.last() == Some(segment);
                let import = modules[&module].0.iter().find(is_import).filter(|_| module != from);
                return import.map_or(module.clone(), |it| resolve(modules, &module, it));
            }
        }
    }
    module
}

/// The modules that are left when all that lie outside of cycles have been taken away.
fn in_cycles(source: &Path) -> BTreeSet<String> {
    let (modules, mut edges) = (modules_in(source), BTreeSet::new());
    for (from, paths) in &modules {
        for to in paths.0.iter().map(|it| resolve(&modules, from, it)) {
            let fork = from.iter().zip(&to).position(|(left, right)| left != right);
            edges.extend(fork.map(|at| [&from[..=at], &to[..=at]].map(|it| it.join("::"))));
        }
    }
    loop {
        let [users, used] =
            [0, 1].map(|end| BTreeSet::from_iter(edges.iter().map(|it| it[end].clone())));
        if users == used {
            return users;
        }
        edges.retain(|[from, to]| used.contains(from) && users.contains(to));
    }
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let roots = entries(&in_repository("harness")).into_iter().chain([in_repository("suites")]);
    let cycles = roots.map(|root| (in_cycles(&root.join("src")), root));
    assert_eq!(Vec::from_iter(cycles.filter(|it| !it.0.is_empty())), []);
}

#[rstest]
#[case::imported("use super::a::Z;")]
#[case::written_out("fn f() { crate::inner::a::g() }")]
#[case::exported_again("use super::Z;")]
fn a_cycle_in_a_folder_would_be_found(#[case] b: &str) {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("inner")).unwrap();
    let a = "use crate::inner::{c::{X, Y}, b};";
    for (name, text) in [("mod", "pub use a::Z;"), ("a", a), ("b", b), ("c", "")] {
        fs::write(source.path().join(format!("inner/{name}.rs")), text).unwrap();
    }
    assert_eq!(Vec::from_iter(in_cycles(source.path())), ["inner::a", "inner::b"]);
}
