//! The calls that concern the whole process: its start and end, versions, options and messages.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use oxccl_plan::settings::StandIn;
use serde_json::Value;

use super::{INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, device, one_of, out};
use crate::boundary::{Outcome, Problem, exports, guard, lock, log, take_recent};
use crate::standin::settings;

pub(super) type aclSysParamOpt = u32;
type aclCANNPackageName = u32;
type aclrtRunMode = u32;

/// How many values `aclSysParamOpt` has.
pub(crate) const OPTIONS: usize = 3;

/// The `aclCANNPackageName`s of what the SDK takes the place of: CANN, its runtime and HCCL.
pub(crate) const PACKAGES: [aclCANNPackageName; 3] = [0, 1, 3];
pub(crate) const LAST_PACKAGE: aclCANNPackageName = 7;

pub(crate) const RUNS_ON_HOST: aclrtRunMode = 1;

static OPTION_VALUES: Mutex<[i64; OPTIONS]> = Mutex::new([0; OPTIONS]);
static DEFAULT_DEVICE: Mutex<Option<u32>> = Mutex::new(None);

#[derive(Debug)]
#[repr(C)]
pub(crate) struct aclCANNPackageVersion {
    pub version: [u8; 128],
    pub majorVersion: [u8; 64],
    pub minorVersion: [u8; 64],
    pub releaseVersion: [u8; 64],
    pub patchVersion: [u8; 64],
    pub reserved: [u8; 128],
}

impl aclCANNPackageVersion {
    /// From a number as `aclsysGetVersionNum` gives it. A pre-release counts as its release.
    fn new(number: i32) -> Self {
        fn text<const N: usize>(value: impl ToString) -> [u8; N] {
            let value = value.to_string();
            std::array::from_fn(|index| value.as_bytes().get(index).copied().unwrap_or(0))
        }
        let number = number.unsigned_abs().div_ceil(1000);
        let (major, minor, patch) = (number / 10_000, number / 100 % 100, number % 100);
        Self {
            version: text(format_args!("{major}.{minor}.{patch}")),
            majorVersion: text(major),
            minorVersion: text(minor),
            releaseVersion: text(patch),
            patchVersion: text(""),
            reserved: text(""),
        }
    }
}

pub(super) fn option_index(option: aclSysParamOpt) -> Outcome<usize> {
    one_of(option, OPTIONS as u32 - 1, "opt").map(|()| option as usize)
}

/// The device of threads that have set none, if `aclInit`'s file names one.
pub(super) fn default_device() -> Option<u32> {
    *lock(&DEFAULT_DEVICE)
}

/// The one setting of `aclInit`'s file that applies here. The others are for dumps and profiles, so
/// a program can do without the file.
fn read_default_device(path: &CStr) -> Outcome<Option<u32>> {
    let read = || -> io::Result<Value> {
        Ok(serde_json::from_reader(BufReader::new(File::open(OsStr::from_bytes(
            path.to_bytes(),
        ))?))?)
    };
    let config = read().inspect_err(|error| log(&format!("aclInit ignores {path:?}: {error}")));
    let config = config.unwrap_or_default();
    let index = match &config["defaultDevice"]["default_device"] {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let wrong =
        |_| Problem::argument(INVALID_PARAM, "default_device", index.escape_debug(), "a number");
    device::check(index.trim().parse().map_err(wrong)?, "default_device").map(Some)
}

exports! { aclError, "";
    fn aclInit(config_path: *const c_char) {
        device::visible()?;
        // SAFETY: see the crate.
        let path = (!config_path.is_null()).then(|| unsafe { CStr::from_ptr(config_path) });
        if let Some(path) = path.filter(|path| !path.is_empty())
            && let Some(device) = read_default_device(path)?
        {
            *lock(&DEFAULT_DEVICE) = Some(device);
        }
        Ok(())
    }

    // Nothing is torn down, because programs go on to reset their devices.
    fn aclFinalize() {
        Ok(())
    }

    // Frameworks choose their calls by it, so it is the version whose behaviour the SDK has.
    fn aclsysGetCANNVersion(package: aclCANNPackageName, result: *mut aclCANNPackageVersion) {
        one_of(package, LAST_PACKAGE, "name")?;
        // SAFETY: see the crate.
        let result = unsafe { out(result, "version") }?;
        if !PACKAGES.contains(&package) {
            return Err(Problem::silent(RT_FEATURE_NOT_SUPPORT));
        }
        let settings = settings::get().map_err(|problem| problem.with_status(INVALID_PARAM))?;
        let number = settings.map_or(StandIn::HCOMM_VERSION, |settings| settings.hcomm_version);
        result.write(aclCANNPackageVersion::new(number));
        Ok(())
    }

    fn aclrtGetRunMode(result: *mut aclrtRunMode) {
        // SAFETY: see the crate.
        unsafe { out(result, "runMode") }?.write(RUNS_ON_HOST);
        Ok(())
    }

    // The options are for compute operators. Collectives repeat bit for bit whatever they are.
    fn aclrtSetSysParamOpt(option: aclSysParamOpt, value: i64) {
        lock(&OPTION_VALUES)[option_index(option)?] = value;
        Ok(())
    }

    fn aclrtGetSysParamOpt(option: aclSysParamOpt, result: *mut i64) {
        // SAFETY: see the crate.
        unsafe { out(result, "value") }?.write(lock(&OPTION_VALUES)[option_index(option)?]);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    let mut name = std::ptr::null();
    guard("aclrtGetSocName", INVALID_PARAM, || {
        name = settings::get()?.map_or(c"CPU", settings::soc_name).as_ptr();
        Ok(())
    });
    name
}

#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    std::panic::catch_unwind(take_recent).unwrap_or(std::ptr::null())
}
