//! `include_dir!` cannot tell Cargo which files it read.

fn main() {
    println!("cargo::rerun-if-changed=kind-configs");
}
