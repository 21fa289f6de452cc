//! Embedded folders are not tracked by the compiler, so an edit would not rebuild the binary.

fn main() {
    for folder in ["broker-config", "compose", "scenarios"] {
        println!("cargo::rerun-if-changed=../../{folder}");
    }
}
