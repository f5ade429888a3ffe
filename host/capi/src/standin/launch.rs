//! ACL's kernel launch.

use std::cell::RefCell;
use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::without_provenance_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_plan::settings::StandIn;
use oxccl_shared::chip::{ARGUMENT_BYTES, ARGUMENTS};
use oxccl_standin::{Binary, Function, Machine};

use super::records::{aclrtBinaryLoadOptions, aclrtLaunchKernelCfg};
use super::{enqueue, problem, settings};
use crate::acl::{
    INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID, aclrtStream, device, out, stream,
    string,
};
use crate::boundary::{Outcome, Problem, exports, lock};

type aclrtBinHandle = *mut c_void;
type aclrtFuncHandle = *mut c_void;
type aclrtArgsHandle = *mut c_void;
type aclrtParamHandle = *mut c_void;

pub(crate) const CPU_KERNEL_MODE: u32 = 3;
pub(crate) const TIMEOUT: u32 = 7;

/// A handle is one of these plus an index. Nothing is ever unloaded.
const BINARY: usize = 0xb1 << 56;
const FUNCTION: usize = 0xbf << 56;

static BINARIES: Mutex<Vec<Binary>> = Mutex::new(Vec::new());
/// Each with its binary's handle.
static FUNCTIONS: Mutex<Vec<(usize, Function)>> = Mutex::new(Vec::new());

#[derive(Debug, Default)]
struct Arguments {
    function: usize,
    bytes: Vec<u8>,
    count: usize,
    is_final: bool,
}

thread_local! {
    /// Its address is its handle.
    static BUILDER: RefCell<Arguments> = RefCell::default();
}

pub(super) fn binaries() -> usize {
    lock(&BINARIES).len()
}

fn machine() -> Outcome<&'static Machine> {
    super::require().map_err(|problem| problem.with_status(RT_FEATURE_NOT_SUPPORT))
}

fn wrong(name: &'static str, handle: *mut c_void, expect: &str) -> oxccl_plan::Error {
    Problem::argument(RT_PARAM_INVALID, name, format_args!("{handle:p}"), expect)
}

fn function(handle: aclrtFuncHandle) -> Outcome<Function> {
    let found = lock(&FUNCTIONS).get(handle.addr() ^ FUNCTION).map(|entry| entry.1.clone());
    found.ok_or_else(|| wrong("funcHandle", handle, "one from aclrtBinaryGetFunction"))
}

fn with_arguments<T>(
    handle: aclrtArgsHandle,
    body: impl FnOnce(&mut Arguments) -> Outcome<T>,
) -> Outcome<T> {
    BUILDER.with(|builder| match builder.as_ptr().cast() == handle {
        true => body(&mut builder.borrow_mut()),
        false => Err(wrong("argsHandle", handle, "this thread's, from aclrtKernelArgsInit")),
    })
}

/// The addresses of `count` entries.
fn entries<T>(
    first: *const T,
    count: usize,
    name: &'static str,
) -> Outcome<impl Iterator<Item = *const T>> {
    if first.is_null() && count > 0 {
        return Err(Problem::null(INVALID_PARAM, name));
    }
    Ok((0..count).map(move |index| first.wrapping_add(index)))
}

exports! { aclError, "";
    fn aclsysGetVersionNum(package: *mut c_char, result: *mut i32) {
        // SAFETY: see the crate.
        let (package, result) =
            unsafe { (string(package, "pkgName")?, out(result, "versionNum")?) };
        if package != c"hcomm" {
            return Err(Problem::argument(
                INVALID_PARAM,
                "pkgName",
                format_args!("{package:?}"),
                "hcomm",
            ));
        }
        let settings = settings::get().map_err(|problem| problem.with_status(INVALID_PARAM))?;
        result.write(settings.map_or(StandIn::HCOMM_VERSION, |settings| settings.hcomm_version));
        Ok(())
    }

    fn aclrtBinaryLoadFromFile(
        path: *const c_char,
        options: *mut aclrtBinaryLoadOptions,
        result: *mut aclrtBinHandle,
    ) {
        let release = machine()?.card().release;
        device::current()?;
        // SAFETY: see the crate.
        let (path, result, options) =
            unsafe { (string(path, "binPath")?, out(result, "binHandle")?, options.as_ref()) };
        let options = options.map(|options| entries(options.options, options.numOpt, "options"));
        // SAFETY: see the crate. The first word of the value is the mode.
        let mode = options.transpose()?.into_iter().flatten().find_map(|option| unsafe {
            ((*option).r#type == CPU_KERNEL_MODE).then(|| (*option).value[0])
        });
        let Some(mode @ 0..=1) = mode else {
            let expect = "ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE of 0 or 1";
            return Err(Problem::argument(INVALID_PARAM, "options", "others", expect));
        };
        if super::machine().is_some_and(|it| it.card().breaks(oxccl_standin::Assumption::Package)) {
            return Err(Problem::new(RT_PARAM_INVALID, "stand-in: the driver has refused the package"));
        }
        // SAFETY: a program vouches for the kernels that it loads.
        let binary =
            unsafe { Binary::load(OsStr::from_bytes(path.to_bytes()).as_ref(), mode == 1, release) };
        let binary = binary.map_err(|report| problem(report).with_status(RT_PARAM_INVALID))?;
        let mut binaries = lock(&BINARIES);
        result.write(without_provenance_mut(BINARY | binaries.len()));
        binaries.push(binary);
        Ok(())
    }

    fn aclrtBinaryGetFunction(
        binary: aclrtBinHandle,
        name: *const c_char,
        result: *mut aclrtFuncHandle,
    ) {
        // SAFETY: see the crate.
        let (name, result) = unsafe { (string(name, "kernelName")?, out(result, "funcHandle")?) };
        let found = lock(&BINARIES)
            .get(binary.addr() ^ BINARY)
            .map(|one| one.function(&name.to_string_lossy()));
        let found =
            found.ok_or_else(|| wrong("binHandle", binary, "one from aclrtBinaryLoadFromFile"))?;
        let function = found.map_err(|report| problem(report).with_status(RT_PARAM_INVALID))?;
        let mut functions = lock(&FUNCTIONS);
        let known = functions
            .iter()
            .position(|old| old.0 == binary.addr() && old.1.name() == function.name());
        result.write(without_provenance_mut(FUNCTION | known.unwrap_or(functions.len())));
        functions.extend(known.is_none().then_some((binary.addr(), function)));
        Ok(())
    }

    fn aclrtKernelArgsInit(handle: aclrtFuncHandle, result: *mut aclrtArgsHandle) {
        function(handle)?;
        // SAFETY: see the crate.
        unsafe { out(result, "argsHandle") }?.write(BUILDER.with(RefCell::as_ptr).cast());
        BUILDER.set(Arguments { function: handle.addr(), ..Arguments::default() });
        Ok(())
    }

    fn aclrtKernelArgsAppend(
        handle: aclrtArgsHandle,
        argument: *mut c_void,
        size: usize,
        result: *mut aclrtParamHandle,
    ) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "paramHandle") }?;
        if argument.is_null() {
            return Err(Problem::null(INVALID_PARAM, "param"));
        }
        with_arguments(handle, |Arguments { bytes, count, is_final, .. }| {
            if *is_final {
                return Err(wrong("argsHandle", handle, "one that has not been finalised"));
            }
            if *count == ARGUMENTS || !(1..=ARGUMENT_BYTES - bytes.len()).contains(&size) {
                let expect =
                    format_args!("at most {ARGUMENTS} arguments, of {ARGUMENT_BYTES} bytes in all");
                return Err(Problem::argument(RT_PARAM_INVALID, "paramSize", size, expect));
            }
            // SAFETY: see the crate.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(argument.cast(), size) });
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
        config: *mut aclrtLaunchKernelCfg,
        arguments: aclrtArgsHandle,
        reserved: *mut c_void,
    ) {
        let (machine, function, stream) = (machine()?, function(handle)?, stream::or_default(on)?);
        if blocks != 1 {
            return Err(Problem::argument(RT_FEATURE_NOT_SUPPORT, "numBlocks", blocks, 1));
        } else if !reserved.is_null() {
            return Err(wrong("reserve", reserved, "nullptr"));
        }
        let bytes = with_arguments(arguments, |built| {
            match built.is_final && built.function == handle.addr() {
                true => Ok(built.bytes.clone()),
                false => Err(wrong("argsHandle", arguments, "one for this function, finalised")),
            }
        })?;
        // SAFETY: see the crate.
        let attributes = unsafe { config.as_ref() }
            .map(|config| entries(config.attrs, config.numAttrs, "attrs"));
        // SAFETY: see the crate. The first half-word of the value is the timeout.
        let timeout = attributes.transpose()?.into_iter().flatten().find_map(|attribute| unsafe {
            ((*attribute).id == TIMEOUT)
                .then(|| (&raw const (*attribute).value).cast::<u16>().read())
        });
        let timeout = timeout.map_or_else(crate::acl::timeout::of_kernels, u32::from);
        stream.refuse_capture()?;
        let place = (stream.device.load(Relaxed), stream.id());
        let task = machine.launch(place, function, bytes, timeout);
        enqueue(task).map_err(|problem| problem.with_status(RT_PARAM_INVALID))
    }
}
