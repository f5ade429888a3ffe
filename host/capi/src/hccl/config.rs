//! `HcclCommConfig`, in each of its versions.

use std::ffi::c_char;
use std::fmt::Display;
use std::mem::offset_of;
use std::time::Duration;

use oxccl::Status;
use oxccl::configurator::{Determinism, HcclAlgo};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::boundary::{Outcome, Problem, log, text};

pub(crate) const MAGIC: u32 = 0xf0f0_f0f0;
pub(crate) const VERSION: u32 = 11;
const UNSET: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct HcclCommConfig {
    /// Its size, the magic and its version.
    pub reserved: [u8; 24],
    pub hcclBufferSize: u32,
    pub hcclDeterministic: u32,
    pub hcclCommName: [c_char; 128],
    pub hcclUdi: [c_char; 128],
    pub hcclOpExpansionMode: u32,
    pub hcclRdmaTrafficClass: u32,
    pub hcclRdmaServiceLevel: u32,
    pub hcclWorldRankID: u32,
    pub hcclJobID: u64,
    pub aclGraphZeroCopyEnable: u8,
    pub hcclExecTimeOut: i32,
    pub hcclAlgo: [c_char; 1600],
    pub hcclRetryEnable: [c_char; 50],
    pub hcclRetryParams: [c_char; 128],
    pub hcclBufferName: [c_char; 128],
    pub hcclQos: u32,
    pub hcclSymWinMaxMemSizePerRank: u64,
    pub hcclChannelSqDepth: u32,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
#[repr(C)]
struct Preamble {
    size: usize,
    magic: u32,
    version: u32,
}

/// What a config changes on a CPU.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub name: Option<String>,
    pub timeout: Option<Duration>,
    pub determinism: Option<Determinism>,
    pub hccl_algo: HcclAlgo,
    /// These three reach only the stand-in. The mode is numbered as `HcclOpExpansionMode`.
    pub buffer_mib: Option<u32>,
    pub expansion_mode: Option<u32>,
    pub algorithm_text: String,
}

fn bad(field: &str, value: impl Display, expect: &str) -> Box<Problem> {
    Problem::new(
        Status::Parameter,
        format_args!("EI0016: value[{value}], variable[{field}], expect[{expect}]"),
    )
}

impl Settings {
    /// Checks every field that the config's size and version say that it has.
    ///
    /// # Safety
    ///
    /// `config` is null, or is as long as its preamble says. Its strings need not be filled.
    pub unsafe fn read(config: *const HcclCommConfig) -> Outcome<Self> {
        if config.is_null() {
            return Err(Problem::null(Status::Parameter, "config"));
        }
        let mut preamble = Preamble::new_zeroed();
        // SAFETY: the caller's promise.
        unsafe {
            config.cast::<u8>().copy_to(preamble.as_mut_bytes().as_mut_ptr(), size_of::<Preamble>())
        };
        if preamble.magic != MAGIC {
            return Err(bad(
                "reserved",
                format_args!("{:#x}", preamble.magic),
                "a config set up by HcclCommConfigInit",
            ));
        }
        if preamble.version > VERSION {
            log(&format!(
                "oxccl: HcclCommConfig version {} is newer than {VERSION}; its later fields are ignored",
                preamble.version
            ));
        }

        // The field's address, if this config has all of it.
        macro_rules! field {
            ($name:ident: $type:ty, since $version:literal) => {{
                let offset = offset_of!(HcclCommConfig, $name);
                (preamble.version >= $version && offset + size_of::<$type>() <= preamble.size)
                    .then(|| config.wrapping_byte_add(offset).cast::<$type>())
            }};
        }
        macro_rules! number {
            ($name:ident: $type:ty, since $version:literal, $is_valid:expr, $expect:literal) => {
                let field = field!($name: $type, since $version);
                // SAFETY: the field lies within the config.
                if let Some(value) = field.map(|field| unsafe { field.read_unaligned() })
                    && u32::from(value) != UNSET
                    && !$is_valid(value)
                {
                    return Err(bad(stringify!($name), value, $expect));
                }
            };
        }
        macro_rules! string {
            ($name:ident: $bytes:literal, since $version:literal) => {
                match field!($name: [u8; $bytes], since $version) {
                    // SAFETY: the field lies within the config.
                    Some(field) => unsafe { text(field.cast(), $bytes) }.ok_or_else(|| {
                        let expect = "text that ends within the field";
                        bad(stringify!($name), "too long, or not UTF-8", expect)
                    })?,
                    None => "",
                }
            };
        }
        number!(hcclBufferSize: u32, since 1, |size| size > 0, "at least 1");
        number!(hcclDeterministic: u32, since 1, |mode| mode <= 2, "0, 1 or 2");
        let name = string!(hcclCommName: 128, since 2);
        let is_class = |class: u32| class < 256 && class.is_multiple_of(4);
        number!(hcclRdmaTrafficClass: u32, since 5, is_class, "a multiple of 4 below 256");
        number!(hcclRdmaServiceLevel: u32, since 5, |level| level <= 7, "0 to 7");
        number!(aclGraphZeroCopyEnable: u8, since 7, |switch| switch <= 1, "0 or 1");
        let algorithm = string!(hcclAlgo: 1600, since 8);
        let hccl_algo = HcclAlgo::read(algorithm)
            .map_err(|expect| bad("hcclAlgo", algorithm.escape_debug(), expect))?;
        number!(hcclQos: u32, since 10, |level| level <= 7, "0 to 7");

        // SAFETY: the field lies within the config.
        let timeout = match field!(hcclExecTimeOut: i32, since 8)
            .map(|field| unsafe { field.read_unaligned() })
        {
            Some(0) => Some(Duration::MAX),
            Some(seconds @ 1..) => Some(Duration::from_secs(seconds as u64)),
            Some(wrong @ ..=-2) => {
                log(&format!("oxccl: hcclExecTimeOut is {wrong}, and is ignored"));
                None
            }
            _ => None,
        };
        // SAFETY: the fields lie within the config.
        let read = |field: *const u32| unsafe { field.read_unaligned() };
        let buffer_mib = field!(hcclBufferSize: u32, since 1).map(read).filter(|&mib| mib != UNSET);
        let expansion_mode = field!(hcclOpExpansionMode: u32, since 4).and_then(|field| {
            [2, 0, 1, 6, 4, 5].get(read(field).checked_sub(1)? as usize).copied()
        });
        let determinism =
            field!(hcclDeterministic: u32, since 1).map(read).and_then(Determinism::from_repr);
        let name = Some(name.to_owned()).filter(|name| !name.is_empty());
        Ok(Self {
            name,
            timeout,
            determinism,
            hccl_algo,
            buffer_mib,
            expansion_mode,
            algorithm_text: algorithm.into(),
        })
    }
}
