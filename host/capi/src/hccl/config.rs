//! `HcclCommConfig`, in each of its versions.

use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::mem::offset_of;
use std::time::Duration;

use oxccl::Status;
use oxccl::configurator::{Determinism, HcclAlgo};
use oxccl_hccl::ffi::report;
use oxccl_hccl::operators::environment::environment;
use oxccl_plan::settings::Settings;
use oxccl_plan::{Error, Result};
use zerocopy::FromBytes;

use crate::exports::records;

pub(crate) const MAGIC: u32 = 0xf0f0_f0f0;
pub(crate) const VERSION: u32 = 11;
const UNSET: u32 = u32::MAX;

records! { ()
    HcclCommConfig {
        // Its size, the magic and its version.
        reserved: [u8; 24],
        hcclBufferSize: u32,
        hcclDeterministic: u32,
        hcclCommName: [c_char; 128],
        hcclUdi: [c_char; 128],
        hcclOpExpansionMode: u32,
        hcclRdmaTrafficClass: u32,
        hcclRdmaServiceLevel: u32,
        hcclWorldRankID: u32,
        hcclJobID: u64,
        aclGraphZeroCopyEnable: u8,
        hcclExecTimeOut: i32,
        hcclAlgo: [c_char; 1600],
        hcclRetryEnable: [c_char; 50],
        hcclRetryParams: [c_char; 128],
        hcclBufferName: [c_char; 128],
        hcclQos: u32,
        hcclSymWinMaxMemSizePerRank: u64,
        hcclChannelSqDepth: u32,
    }
}

/// The start of every version of a config.
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
struct Preamble {
    size: usize,
    magic: u32,
    version: u32,
}

/// A program's config, which may be of an older or a newer version than [`HcclCommConfig`].
struct Fields<'a> {
    bytes: &'a [u8],
    version: u32,
}

/// A field's name, its offset, and the first version that has it.
type Field = (&'static str, usize, u32);

macro_rules! field {
    ($name:ident, since $version:literal) => {
        (stringify!($name), offset_of!(HcclCommConfig, $name), $version)
    };
}

fn bad(field: &str, value: impl Display, expect: &str) -> Error {
    report::error(
        Status::Parameter,
        format_args!("EI0016: value[{value}], variable[{field}], expect[{expect}]"),
    )
}

impl<'a> Fields<'a> {
    /// The field's bytes, if this config has all of them.
    fn bytes(&self, (_, offset, since): Field, length: usize) -> Option<&'a [u8]> {
        self.bytes.get(offset..offset + length).filter(|_| self.version >= since)
    }

    fn value<T: FromBytes>(&self, field: Field) -> Option<T> {
        T::read_from_bytes(self.bytes(field, size_of::<T>())?).ok()
    }

    /// The field, unless it is absent or unset.
    fn number(&self, field: Field, is_valid: fn(u32) -> bool, expect: &str) -> Result<Option<u32>> {
        match self.value(field).filter(|&value| value != UNSET) {
            Some(value) if !is_valid(value) => Err(bad(field.0, value, expect)),
            value => Ok(value),
        }
    }

    /// The text in a field of `length` bytes, which is empty if the field is absent.
    fn text(&self, field: Field, length: usize) -> Result<&'a str> {
        let text = CStr::from_bytes_until_nul(self.bytes(field, length).unwrap_or(&[0]));
        let wrong = || bad(field.0, "too long, or not UTF-8", "text that ends within the field");
        text.ok().and_then(|text| text.to_str().ok()).ok_or_else(wrong)
    }
}

/// The environment's settings, with a program's config on top. `first` gives that many bytes of the
/// config, and is asked for no more than the preamble, or than the preamble says that there are.
pub(super) fn read<'a>(first: impl Fn(usize) -> &'a [u8]) -> Result<Settings> {
    let preamble = Preamble::read_from_bytes(first(size_of::<Preamble>()));
    let Preamble { size, magic, version } = preamble.expect("the length is a preamble's");
    if magic != MAGIC {
        let expect = "a config set up by HcclCommConfigInit";
        return Err(bad("reserved", format_args!("{magic:#x}"), expect));
    } else if version > VERSION {
        report::log(&format!(
            "oxccl: HcclCommConfig version {version} is newer than {VERSION}; its later fields are ignored"
        ));
    }
    let config = Fields { bytes: first(size.min(size_of::<HcclCommConfig>())), version };

    let buffer_mib = config.number(field!(hcclBufferSize, since 1), |it| it > 0, "at least 1")?;
    let mode = config.number(field!(hcclDeterministic, since 1), |it| it <= 2, "0, 1 or 2")?;
    let name = config.text(field!(hcclCommName, since 2), 128)?;
    // The fields that have no effect are checked too, so that what a card refuses fails here.
    let is_class = |class: u32| class < 256 && class.is_multiple_of(4);
    config.number(field!(hcclRdmaTrafficClass, since 5), is_class, "a multiple of 4 below 256")?;
    config.number(field!(hcclRdmaServiceLevel, since 5), |it| it <= 7, "0 to 7")?;
    if let Some(switch @ 2u8..) = config.value(field!(aclGraphZeroCopyEnable, since 7)) {
        return Err(bad("aclGraphZeroCopyEnable", switch, "0 or 1"));
    }
    let comm_algo = config.text(field!(hcclAlgo, since 8), 1600)?;
    let hccl_algo = HcclAlgo::read(comm_algo)
        .map_err(|expect| bad("hcclAlgo", comm_algo.escape_debug(), expect))?;
    config.number(field!(hcclQos, since 10), |it| it <= 7, "0 to 7")?;
    let timeout = match config.value::<i32>(field!(hcclExecTimeOut, since 8)) {
        None | Some(-1) => None,
        Some(0) => Some(Duration::MAX),
        Some(seconds @ 1..) => Some(Duration::from_secs(seconds as u64)),
        Some(wrong) => {
            report::log(&format!("oxccl: hcclExecTimeOut is {wrong}, and is ignored"));
            None
        }
    };
    // A config numbers the modes from 1, and in another order than `HcclOpExpansionMode`.
    let expansion_mode = config
        .value::<u32>(field!(hcclOpExpansionMode, since 4))
        .and_then(|mode| [2, 0, 1, 6, 4, 5].get(mode.checked_sub(1)? as usize).copied());

    let environment = environment()?.clone();
    Ok(Settings {
        name: Some(name.to_owned()).filter(|name| !name.is_empty()),
        timeout: timeout.or(environment.timeout),
        determinism: mode.and_then(Determinism::from_repr).or(environment.determinism),
        hccl_algo: hccl_algo.or(environment.hccl_algo),
        comm_algo: comm_algo.into(),
        buffer_mib: buffer_mib.unwrap_or(environment.buffer_mib),
        expansion_mode: expansion_mode.or(environment.expansion_mode),
        ..environment
    })
}
