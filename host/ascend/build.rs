//! Names the library, so that a program that links it by its path still looks it up by name.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liboxccl_ascend.so");
}
