//! `include_dir!` cannot tell Cargo which files it read.

fn main() {
    for embedded in ["platform", "stand-in", "stand-in-operator"] {
        println!("cargo::rerun-if-changed=fixtures/{embedded}");
    }
}
