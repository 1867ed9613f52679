//! Gives the shared library its name, whose number rises when callers have to be built again.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librawlane.so.0");
    println!("cargo::rerun-if-changed=build.rs");
}
