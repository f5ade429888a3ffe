//! What a card's loader will find in the kernel binary.

use std::sync::LazyLock;

use elf::ElfBytes;
use elf::abi::{DT_NEEDED, EM_AARCH64, ET_DYN, PF_X, PT_GNU_STACK, PT_LOAD, PT_TLS, STB_LOCAL};
use elf::endian::LittleEndian;

use crate::KERNEL;

fn binary() -> ElfBytes<'static, LittleEndian> {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| std::fs::read(&*KERNEL).unwrap());
    ElfBytes::minimal_parse(&BYTES).unwrap()
}

/// The dynamic symbols that the binary imports, or those that it exports.
fn dynamic(is_import: bool) -> Vec<&'static str> {
    let (symbols, names) = binary().dynamic_symbol_table().unwrap().unwrap();
    let wanted =
        symbols.iter().filter(|s| s.st_bind() != STB_LOCAL && s.is_undefined() == is_import);
    wanted.map(|symbol| names.get(symbol.st_name as usize).unwrap()).collect()
}

#[test]
fn it_is_an_aarch64_library_with_the_one_export_that_its_descriptor_names() {
    assert_eq!((binary().ehdr.e_machine, binary().ehdr.e_type), (EM_AARCH64, ET_DYN));
    assert_eq!(dynamic(false), ["LaunchAicpuKernel"]);

    let descriptor = KERNEL.parent().unwrap().join("../config/liboxccl_aicpu_kernel.json");
    let descriptor: serde_json::Value =
        serde_json::from_slice(&std::fs::read(descriptor).unwrap()).unwrap();
    let info = &descriptor["LaunchAicpuKernel"]["opInfo"];
    assert_eq!(info["functionName"], "LaunchAicpuKernel");
    assert_eq!(info["kernelSo"].as_str(), KERNEL.file_name().unwrap().to_str());
}

#[test]
fn it_imports_only_hcomm_the_log_call_and_functions_on_memory() {
    let others = ["DlogRecord", "memcpy", "memmove", "memset", "memcmp", "bcmp"];
    let (hcomm, rest): (Vec<_>, Vec<_>) =
        dynamic(true).into_iter().partition(|name| name.starts_with("Hcomm"));
    assert!(hcomm.contains(&"HcommAcquireComm"), "{hcomm:?}");
    assert!(rest.iter().all(|name| others.contains(name)), "{rest:?}");

    let (_, names) = binary().dynamic_symbol_table().unwrap().unwrap();
    let entries = binary().dynamic().unwrap().unwrap().into_iter();
    let needed = entries.filter(|entry| entry.d_tag == DT_NEEDED);
    let needed: Vec<_> = needed.map(|entry| names.get(entry.d_val() as usize).unwrap()).collect();
    assert_eq!(needed, ["libccl_kernel.so", "libc.so.6"]);
}

#[test]
fn it_has_no_allocator_and_no_unwinder() {
    let (symbols, names) = binary().symbol_table().unwrap().unwrap();
    let all: Vec<_> = symbols.iter().map(|s| names.get(s.st_name as usize).unwrap()).collect();
    assert!(all.iter().any(|name| name.contains("oxccl_device")), "it has been stripped");
    let is_banned =
        |name: &&&str| ["alloc", "_Unwind", "personality"].iter().any(|part| name.contains(part));
    assert_eq!(all.iter().find(is_banned), None);
}

#[test]
fn it_loads_at_most_256_kib_with_no_thread_storage_and_no_executable_stack() {
    let segments =
        |kind| binary().segments().unwrap().into_iter().filter(move |s| s.p_type == kind);
    let loaded: u64 = segments(PT_LOAD).map(|segment| segment.p_memsz).sum();
    println!("it loads {loaded} bytes");
    assert!((1..=256 << 10).contains(&loaded), "{loaded}");
    assert_eq!(segments(PT_TLS).count(), 0);
    assert_eq!(segments(PT_GNU_STACK).map(|stack| stack.p_flags & PF_X).collect::<Vec<_>>(), [0]);
}
