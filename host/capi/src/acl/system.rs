//! The calls that concern the whole process: its start and end, versions, options and messages.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use oxccl_hccl::ffi::{Out, Str, aclError, lock, report};
use oxccl_plan::Result;
use serde_json::Value;

use super::{INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, device, one_of};
use crate::device::checked;
use crate::exports::{exports, records};

pub(super) type aclSysParamOpt = u32;
type aclCANNPackageName = u32;
type aclrtRunMode = u32;
/// A `char *` that is only read.
type MutStr<'a> = Str<'a>;

/// How many values `aclSysParamOpt` has.
pub(crate) const OPTIONS: usize = 3;

/// The `aclCANNPackageName`s of what the SDK takes the place of: CANN, its runtime and HCCL.
pub(crate) const PACKAGES: [aclCANNPackageName; 3] = [0, 1, 3];
pub(crate) const LAST_PACKAGE: aclCANNPackageName = 7;

pub(crate) const RUNS_ON_HOST: aclrtRunMode = 1;

static OPTION_VALUES: Mutex<[i64; OPTIONS]> = Mutex::new([0; OPTIONS]);
static DEFAULT_DEVICE: Mutex<Option<u32>> = Mutex::new(None);

records! { ()
    aclCANNPackageVersion {
        version: [u8; 128],
        majorVersion: [u8; 64],
        minorVersion: [u8; 64],
        releaseVersion: [u8; 64],
        patchVersion: [u8; 64],
        reserved: [u8; 128],
    }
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

fn cann_version() -> Result<i32> {
    Ok(checked().map_err(|error| error.with_status(INVALID_PARAM))?.properties().cann_version)
}

pub(super) fn option_index(option: aclSysParamOpt) -> Result<usize> {
    one_of(option, OPTIONS as u32 - 1, "opt").map(|()| option as usize)
}

/// The device of threads that have set none, if `aclInit`'s file names one.
pub(super) fn default_device() -> Option<u32> {
    *lock(&DEFAULT_DEVICE)
}

/// The one setting of `aclInit`'s file that applies here. The others are for dumps and profiles, so
/// a program can do without the file.
fn read_default_device(path: &CStr) -> Result<Option<u32>> {
    let read = || -> io::Result<Value> {
        Ok(serde_json::from_reader(BufReader::new(File::open(OsStr::from_bytes(
            path.to_bytes(),
        ))?))?)
    };
    let config =
        read().inspect_err(|error| report::log(&format!("aclInit ignores {path:?}: {error}")));
    let config = config.unwrap_or_default();
    let index = match &config["defaultDevice"]["default_device"] {
        Value::Null => return Ok(None),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let wrong =
        |_| report::invalid(INVALID_PARAM, "default_device", index.escape_debug(), "a number");
    device::check(index.trim().parse().map_err(wrong)?, "default_device").map(Some)
}

exports! { aclError, "";
    fn aclInit(config_path: Str<'_>) {
        device::visible()?;
        if let Some(path) = config_path.optional().filter(|path| !path.is_empty())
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

    // Frameworks choose their calls by the version, so this gives that of the CANN that it imitates.
    fn aclsysGetCANNVersion(package: aclCANNPackageName, result: Out<'_, aclCANNPackageVersion>) {
        one_of(package, LAST_PACKAGE, "name")?;
        let result = result.required("version")?;
        if !PACKAGES.contains(&package) {
            return Err(report::silent(RT_FEATURE_NOT_SUPPORT));
        }
        result.write(aclCANNPackageVersion::new(cann_version()?));
        Ok(())
    }

    fn aclsysGetVersionNum(package: MutStr<'_>, result: Out<'_, i32>) {
        let (package, result) = (package.get("pkgName")?, result.required("versionNum")?);
        if package != c"hcomm" {
            let package = format_args!("{package:?}");
            return Err(report::invalid(INVALID_PARAM, "pkgName", package, "hcomm"));
        }
        result.write(cann_version()?);
        Ok(())
    }

    fn aclrtGetRunMode(result: Out<'_, aclrtRunMode>) {
        result.required("runMode")?.write(RUNS_ON_HOST);
        Ok(())
    }

    // The options are for compute operators. Collectives are repeatable whatever their values.
    fn aclrtSetSysParamOpt(option: aclSysParamOpt, value: i64) {
        lock(&OPTION_VALUES)[option_index(option)?] = value;
        Ok(())
    }

    fn aclrtGetSysParamOpt(option: aclSysParamOpt, result: Out<'_, i64>) {
        result.required("value")?.write(lock(&OPTION_VALUES)[option_index(option)?]);
        Ok(())
    }
}

exports! { *const c_char, "";
    fn aclrtGetSocName() {
        Ok(checked()?.properties().soc_name.as_ptr())
    }

    fn aclGetRecentErrMsg() {
        Ok(report::take_recent())
    }
}
