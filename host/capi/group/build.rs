//! Names the library, and keeps it loaded for good, since its threads outlive any `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liboxccl_group.so,-z,nodelete");
}
