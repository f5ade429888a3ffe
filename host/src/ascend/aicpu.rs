//! A process that can run the kernel: its chip, its devices, and its communicators.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_shared::chip::Chip;
use oxccl_shared::{DeviceType, Status};

use super::abi::{HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, Handle};
use super::device::Devices;
use super::registry::Registry;
use super::vendor::{Configs, Groups, Libraries, Vendor};
use super::{Decoder, Failure, Install, Member, Reason, Result, Settings, Work, fallback};
use crate::raw::Call;

#[derive(Debug)]
pub(super) struct Aicpu {
    pub vendor: &'static Vendor,
    groups: Option<Groups>,
    configs: Option<Configs>,
    /// Set once HCOMM has refused to tell the mode, so that it logs no refusal for each call.
    lacks_configs: AtomicBool,
    pub device_type: DeviceType,
    pub chip: Chip,
    /// The kernel's JSON descriptor, and its binary.
    pub descriptor: PathBuf,
    binary: PathBuf,
    pub settings: Settings,
    pub devices: &'static Devices,
    pub registry: Registry,
}

impl Aicpu {
    pub fn new(
        libraries: &'static Libraries,
        install: &Install,
        settings: Settings,
    ) -> Result<Self, Reason> {
        let vendor = Box::leak(Box::new(Vendor::find(libraries).map_err(Reason::Missing)?));
        let (device_type, chip) =
            fallback::chip(libraries.hcomm_version(), libraries.soc().as_deref())?;
        let devices =
            Devices::watch(vendor).or(Err(Reason::Missing("aclrtRegDeviceStateCallback")))?;
        Ok(Self {
            vendor,
            groups: Groups::find(libraries).ok(),
            configs: Configs::find(libraries).ok(),
            lacks_configs: AtomicBool::new(false),
            device_type,
            chip,
            descriptor: install.descriptor(),
            binary: install.binary(),
            settings,
            devices,
            registry: Registry::new(vendor),
        })
    }

    /// Why the kernel should not run `work`, as far as that shows without the communicator's
    /// resources.
    ///
    /// # Safety
    ///
    /// `stream` is a stream.
    pub unsafe fn declines(
        &self,
        member: Member,
        stream: Handle,
        work: Work<'_>,
    ) -> Option<Reason> {
        let mut own = [0; 4];
        let has_own = self.config(member, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, &mut own);
        let own = Some(i32::from_ne_bytes(own)).filter(|&mode| has_own && mode >= 0);
        let mode = own.map(i32::cast_unsigned).or(self.settings.mode);
        if let Some(reason) = fallback::wrong_mode(self.chip, mode) {
            return Some(reason);
        }
        let (mut capture, mut model, mut is_in_group) = (0, Handle::NULL, false);
        // SAFETY: the caller's promise. A chip that refuses either question lacks that feature.
        unsafe {
            let _ = self.vendor.aclmdlRICaptureGetInfo(stream, &mut capture, &mut model);
            let _ = self.groups.as_ref().map(|groups| groups.HcclGroupStatusGet(&mut is_in_group));
        }
        match work {
            _ if capture != 0 => Some(Reason::Capture),
            _ if is_in_group => Some(Reason::Group),
            Work::Call(&Call { operation, data_type, op, .. })
                if operation.shape().reduces && !fallback::reduces(self.chip, data_type, op) =>
            {
                Some(Reason::Reduction(data_type, op))
            }
            _ => None,
        }
    }

    /// Reads one of a communicator's own settings into `value`, and says whether HCOMM could tell.
    pub fn config(&self, member: Member, kind: u32, value: &mut [u8]) -> bool {
        let Some(configs) = self.configs.as_ref().filter(|_| !self.lacks_configs.load(Relaxed))
        else {
            return false;
        };
        let (bytes, to) = (value.len() as u32, value.as_mut_ptr());
        // SAFETY: a member's communicator is valid, and there is room for that much.
        let read = unsafe { configs.HcclConfigGetInfo(member.comm, kind, bytes, to) };
        if read.is_err() && kind == HCCL_CONFIG_TYPE_OP_EXPANSION_MODE {
            self.lacks_configs.store(true, Relaxed);
        }
        read.is_ok()
    }

    pub fn decoder(&self) -> Result<Decoder> {
        Decoder::open(&self.binary).map_err(|error| {
            Failure::new(Status::OpenFile, format_args!("{}: {error}", self.binary.display()))
        })
    }
}
