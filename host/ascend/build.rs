//! Names the library, so that a program that links it by its path still looks it up by name.
//! The library stays loaded, since ACL keeps the address of one of its functions.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liboxccl_ascend.so,-z,nodelete");
}
