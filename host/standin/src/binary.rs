//! Kernel binaries: a JSON descriptor, and the shared objects that it names.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::c_void;
use std::io;
use std::path::Path;
use std::sync::Arc;

use elf::endian::AnyEndian;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use oxccl_shared::chip::Release;
use serde::Deserialize;

use crate::{Mistake, Result};

/// The kinds of kernel that run on the AICPU.
const LIBRARIES: [&str; 4] = ["AICPUKernel", "KFCKernel", "CUSTAICPUKernel", "CUSTKFCKernel"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EntryPoint {
    op_info: Info,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    kernel_so: String,
    function_name: String,
    op_kernel_lib: String,
}

/// A kernel's entry.
#[derive(Clone, Debug)]
pub struct Function {
    name: Arc<str>,
    entry: unsafe extern "C" fn(*mut c_void) -> u32,
}

impl Function {
    /// Its name in the descriptor.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn call(&self, arguments: &[u8]) -> u32 {
        let mut copy = vec![0_u64; arguments.len().div_ceil(8)];
        // SAFETY: the copy is long enough. Whoever loaded the binary has vouched for the entry.
        unsafe {
            copy.as_mut_ptr().cast::<u8>().copy_from(arguments.as_ptr(), arguments.len());
            // An AICPU does not share the floating-point mode of the thread that launched it.
            oxccl_cpu::in_default_float_mode(|| (self.entry)(copy.as_mut_ptr().cast()))
        }
    }
}

/// The symbols that the ELF `file` imports, but for weak ones.
pub fn needed_symbols(file: &Path) -> io::Result<Vec<String>> {
    let bytes = std::fs::read(file)?;
    let file = elf::ElfBytes::<AnyEndian>::minimal_parse(&bytes).map_err(io::Error::other)?;
    let Ok(Some((symbols, names))) = file.dynamic_symbol_table() else { return Ok(Vec::new()) };
    let strong =
        symbols.iter().filter(|it| it.is_undefined() && it.st_bind() != elf::abi::STB_WEAK);
    Ok(strong.filter_map(|it| Some(names.get(it.st_name as usize).ok()?.into())).collect())
}

/// Refuses a library that needs a function which `release` lacks, as a card's loader does. This
/// host's loader would accept it, since the SDK exports every name.
fn check_imports(library: &Path, release: Release) -> std::result::Result<(), String> {
    let needed = needed_symbols(library).map_err(|error| format!("{library:?}: {error}"))?;
    match needed.iter().find(|name| crate::lacks(release, name)) {
        Some(name) => Err(format!("undefined symbol {name}, which HCOMM {release} lacks")),
        None => Ok(()),
    }
}

/// Loads every kernel that `descriptor` lists, for good. A library is in `../kernel` from it, where
/// a card has its package, or else beside it. If `is_beside`, the library is named as the
/// descriptor is.
///
/// # Safety
///
/// The libraries are sound to load, and their entries to call on what they are given.
pub unsafe fn load_kernels(
    descriptor: &Path,
    is_beside: bool,
    release: Release,
) -> Result<Vec<Function>> {
    let load = || -> std::result::Result<_, Box<dyn Error>> {
        let descriptor = std::path::absolute(descriptor)?;
        let entries: BTreeMap<String, EntryPoint> =
            serde_json::from_slice(&std::fs::read(&descriptor)?)?;
        let mut functions = Vec::new();
        for (name, EntryPoint { op_info: info }) in entries {
            if !LIBRARIES.contains(&&*info.op_kernel_lib) || info.kernel_so.contains('/') {
                let kinds = LIBRARIES.join(", ");
                Err(format!("{name:?} needs a bare kernelSo, and an opKernelLib among {kinds}"))?;
            }
            let packaged = descriptor.with_file_name("../kernel").join(&info.kernel_so);
            let path = match is_beside {
                true => descriptor.with_extension("so"),
                false if packaged.exists() => packaged,
                false => descriptor.with_file_name(&info.kernel_so),
            };
            check_imports(&path, release)?;
            // SAFETY: the caller vouches for the library.
            let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }?;
            // SAFETY: the caller vouches for the entry, and the library is never closed.
            let entry = *unsafe { library.get(info.function_name.as_bytes()) }?;
            library.into_raw();
            functions.push(Function { name: name.into(), entry });
        }
        Ok(functions)
    };
    load().map_err(|error| {
        let cause = error.source().map_or(String::new(), |cause| format!(": {cause}"));
        Mistake::BadArgument.report(format_args!("{descriptor:?} cannot be loaded: {error}{cause}"))
    })
}
