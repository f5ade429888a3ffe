//! Names the library, so that its aliases in the SDK all load as one, and keeps it loaded for good,
//! since its threads outlive any `dlclose`.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liboxccl_runtime.so,-z,nodelete");
}
