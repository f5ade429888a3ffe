//! ACL's kernel launch.

use std::cell::RefCell;
use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::without_provenance_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_hccl::ffi::{InOut, Out, Str, aclError, lock, report};
use oxccl_plan::{Error, Result};
use oxccl_shared::chip::{ARGUMENT_BYTES, ARGUMENTS};
use oxccl_standin::{Assumption, Function, Machine, Mistake, StreamId, load_kernels};

use super::enqueue;
use super::releases::loading_kernel;
use crate::acl::{
    INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID, aclrtStream, device, stream, timeout,
};
use crate::device::to_error;
use crate::exports::{Byte, exports};
use crate::records::{aclrtBinaryLoadOptions, aclrtLaunchKernelCfg};

type aclrtBinHandle = *mut c_void;
type aclrtFuncHandle = *mut c_void;
type aclrtArgsHandle = *mut c_void;
type aclrtParamHandle = *mut c_void;

pub(crate) const CPU_KERNEL_MODE: u32 = 3;
pub(crate) const TIMEOUT: u32 = 7;

/// A binary's handle is `BINARY` plus its index. A function's is `FUNCTION`, plus its binary's index
/// times 2^32, plus its own index there.
const BINARY: usize = 0xb1 << 56;
const FUNCTION: usize = 0xbf << 56;

/// The kernels of each binary. None is ever unloaded.
static BINARIES: Mutex<Vec<Vec<Function>>> = Mutex::new(Vec::new());

#[derive(Debug, Default)]
struct Arguments {
    function: usize,
    bytes: Vec<u8>,
    count: usize,
    is_final: bool,
}

thread_local! {
    /// The arguments that this thread is building. Their handle is this cell's address.
    static BUILDER: RefCell<Arguments> = RefCell::default();
}

pub(super) fn binaries() -> usize {
    lock(&BINARIES).len()
}

fn machine() -> Result<&'static Machine> {
    super::machine().map_err(|error| error.with_status(RT_FEATURE_NOT_SUPPORT))
}

fn wrong(name: &'static str, handle: *mut c_void, expect: &str) -> Error {
    report::invalid(RT_PARAM_INVALID, name, format_args!("{handle:p}"), expect)
}

fn function(handle: aclrtFuncHandle) -> Result<Function> {
    let (binary, index) = ((handle.addr() ^ FUNCTION) >> 32, handle.addr() as u32 as usize);
    let found = lock(&BINARIES).get(binary).and_then(|kernels| kernels.get(index)).cloned();
    found.ok_or_else(|| wrong("funcHandle", handle, "one from aclrtBinaryGetFunction"))
}

fn with_arguments<T>(
    handle: aclrtArgsHandle,
    body: impl FnOnce(&mut Arguments) -> Result<T>,
) -> Result<T> {
    BUILDER.with(|builder| match builder.as_ptr().cast() == handle {
        true => body(&mut builder.borrow_mut()),
        false => Err(wrong("argsHandle", handle, "this thread's, from aclrtKernelArgsInit")),
    })
}

/// The array that a record points to.
///
/// # Safety
///
/// `first` is null, or leads to `count` entries.
unsafe fn entries<'a, T>(first: *const T, count: usize, name: &'static str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(report::null(name)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(first, count) }),
    }
}

exports! { aclError, "";
    fn aclrtBinaryLoadFromFile(
        path: Str<'_>,
        options: InOut<'_, aclrtBinaryLoadOptions>,
        result: Out<'_, aclrtBinHandle>,
    ) {
        let card = machine()?.card();
        device::current()?;
        let (path, result) = (path.get("binPath")?, result.required("binHandle")?);
        // SAFETY: the header has `numOpt` count the options.
        let list = |it: &aclrtBinaryLoadOptions| unsafe { entries(it.options, it.numOpt, "options") };
        let options = options.into_in().optional().map_or(Ok(&[][..]), list)?;
        let mode = options.iter().find(|it| it.r#type == CPU_KERNEL_MODE).map(|it| it.value[0]);
        let Some(mode @ 0..=1) = mode else {
            let expect = "ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE of 0 or 1";
            return Err(report::invalid(INVALID_PARAM, "options", "others", expect));
        };
        if card.breaks(Assumption::Package) {
            let text = "stand-in: the driver has refused the package";
            return Err(report::error(RT_PARAM_INVALID, text));
        }
        let path = OsStr::from_bytes(path.to_bytes()).as_ref();
        // SAFETY: a program vouches for the kernels that it loads.
        let binary = loading_kernel(|| unsafe { load_kernels(path, mode == 1, card.release) });
        let binary = binary.map_err(|report| to_error(report).with_status(RT_PARAM_INVALID))?;
        let mut binaries = lock(&BINARIES);
        result.write(without_provenance_mut(BINARY | binaries.len()));
        binaries.push(binary);
        Ok(())
    }

    fn aclrtBinaryGetFunction(
        binary: aclrtBinHandle,
        name: Str<'_>,
        result: Out<'_, aclrtFuncHandle>,
    ) {
        let (name, result) = (name.get("kernelName")?, result.required("funcHandle")?);
        let (binaries, number) = (lock(&BINARIES), binary.addr() ^ BINARY);
        let unloaded = || wrong("binHandle", binary, "one from aclrtBinaryLoadFromFile");
        let mut kernels = binaries.get(number).ok_or_else(unloaded)?.iter();
        let index = kernels.position(|it| it.name().as_bytes() == name.to_bytes()).ok_or_else(|| {
            let text = format_args!("the descriptor has no kernel {name:?}");
            to_error(Mistake::BadArgument.report(text)).with_status(RT_PARAM_INVALID)
        })?;
        result.write(without_provenance_mut(FUNCTION | number << 32 | index));
        Ok(())
    }

    fn aclrtKernelArgsInit(handle: aclrtFuncHandle, result: Out<'_, aclrtArgsHandle>) {
        function(handle)?;
        result.required("argsHandle")?.write(BUILDER.with(RefCell::as_ptr).cast());
        BUILDER.set(Arguments { function: handle.addr(), ..Arguments::default() });
        Ok(())
    }

    fn aclrtKernelArgsAppend(
        handle: aclrtArgsHandle,
        #[len(size)] argument: InOut<'_, Byte>,
        size: usize,
        result: Out<'_, aclrtParamHandle>,
    ) {
        let result = result.required("paramHandle")?;
        if argument.is_null() {
            return Err(report::null("param"));
        }
        with_arguments(handle, |Arguments { bytes, count, is_final, .. }| {
            if *is_final {
                return Err(wrong("argsHandle", handle, "one that has not been finalised"));
            }
            if *count == ARGUMENTS || !(1..=ARGUMENT_BYTES - bytes.len()).contains(&size) {
                let expect =
                    format_args!("at most {ARGUMENTS} arguments, of {ARGUMENT_BYTES} bytes in all");
                return Err(report::invalid(RT_PARAM_INVALID, "paramSize", size, expect));
            }
            bytes.extend_from_slice(argument.get("param")?);
            *count += 1;
            result.write(without_provenance_mut(*count));
            Ok(())
        })
    }

    fn aclrtKernelArgsFinalize(handle: aclrtArgsHandle) {
        with_arguments(handle, |arguments| {
            arguments.is_final = true;
            Ok(())
        })
    }

    fn aclrtLaunchKernelWithConfig(
        handle: aclrtFuncHandle,
        blocks: u32,
        on: aclrtStream,
        config: InOut<'_, aclrtLaunchKernelCfg>,
        arguments: aclrtArgsHandle,
        reserved: *mut c_void,
    ) {
        let (machine, function, stream) = (machine()?, function(handle)?, stream::or_default(on)?);
        if blocks != 1 {
            return Err(report::invalid(RT_FEATURE_NOT_SUPPORT, "numBlocks", blocks, 1));
        } else if !reserved.is_null() {
            return Err(wrong("reserve", reserved, "nullptr"));
        }
        let bytes = with_arguments(arguments, |built| {
            match built.is_final && built.function == handle.addr() {
                true => Ok(built.bytes.clone()),
                false => Err(wrong("argsHandle", arguments, "one for this function, finalised")),
            }
        })?;
        // SAFETY: the header has `numAttrs` count the attributes.
        let list = |it: &aclrtLaunchKernelCfg| unsafe { entries(it.attrs, it.numAttrs, "attrs") };
        let attributes = config.into_in().optional().map_or(Ok(&[][..]), list)?;
        let timeout = attributes.iter().find(|it| it.id == TIMEOUT).map(|it| it.value[0] as u16);
        let timeout = timeout.map_or_else(timeout::of_kernels, u32::from);
        stream.refuse_capture()?;
        let place = (stream.device.load(Relaxed), StreamId(stream.handle().into()));
        let task = machine.launch(place, function, bytes, timeout);
        enqueue(task).map_err(|error| error.with_status(RT_PARAM_INVALID))
    }
}
