//! A process that can run the kernel: its chip, its devices, and its communicators.

#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_shared::chip::{Chip, Release, reduces_locally};
use oxccl_shared::{DeviceType, Status};

use super::abi::{HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, Handle};
use super::device::Devices;
use super::registry::Registry;
use super::vendor::{Configs, Groups, Libraries, ThreadStreams, Vendor, find};
use super::{Decoder, Failure, Install, Member, Reason, Result, Settings, Work, fallback};
use oxccl_plan::raw::Call;

#[derive(Debug)]
pub(super) struct Aicpu {
    pub vendor: &'static Vendor,
    groups: Option<Groups>,
    configs: Option<Configs>,
    /// `None` unless kernels run on launch streams.
    pub thread_streams: Option<ThreadStreams>,
    /// Whether a kernel can wait for a thread, and so reduce by itself.
    joins: bool,
    /// Set once HCOMM has refused to tell the mode, so that it logs no refusal for each call.
    lacks_configs: AtomicBool,
    pub device_type: DeviceType,
    pub chip: Chip,
    pub release: Release,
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
        let version = libraries.hcomm_version();
        let (device_type, chip) = fallback::chip(version, libraries.soc().as_deref())?;
        // SAFETY: it is never called. The host's library has the same primitives as the device's.
        let has_join =
            unsafe { find::<extern "C" fn()>(&libraries.hcomm, "HcommThreadJoin") }.is_some();
        let devices =
            Devices::watch(vendor).or(Err(Reason::Missing("aclrtRegDeviceStateCallback")))?;
        Ok(Self {
            vendor,
            groups: Groups::find(libraries).ok(),
            configs: Configs::find(libraries).ok(),
            thread_streams: ThreadStreams::find(libraries).ok().filter(|_| chip.joins()),
            joins: chip.joins() && has_join,
            lacks_configs: AtomicBool::new(false),
            device_type,
            chip,
            release: Release::of(version),
            descriptor: install.descriptor(),
            binary: install.binary(),
            settings,
            devices,
            registry: Registry::new(vendor),
        })
    }

    /// Why the expansion mode rules the kernel out: that of `member`, or else the process's.
    pub fn declines_mode(&self, member: Option<Member>) -> Option<Reason> {
        if self.settings.ignores_mode {
            return None;
        }
        let mut own = [0; 4];
        let has_own =
            member.is_some_and(|it| self.config(it, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, &mut own));
        let own = Some(i32::from_ne_bytes(own)).filter(|&mode| has_own && mode >= 0);
        fallback::wrong_mode(self.chip, own.map(i32::cast_unsigned).or(self.settings.mode))
    }

    /// Why the kernel should run no call of `member` on `stream`.
    ///
    /// # Safety
    ///
    /// `stream` is a stream.
    pub unsafe fn declines_all(&self, member: Member, stream: Handle) -> Option<Reason> {
        if let Some(reason) = self.declines_mode(Some(member)) {
            return Some(reason);
        }
        let (mut capture, mut model) = (0, Handle::NULL);
        // SAFETY: the caller's promise. A chip that refuses the question captures nothing.
        let _ = unsafe { self.vendor.aclmdlRICaptureGetInfo(stream, &mut capture, &mut model) };
        (capture != 0).then_some(Reason::Capture)
    }

    /// Why the kernel should not run `work`, as far as that shows without the rank graph. Graph
    /// mode has no groups.
    pub fn declines(&self, work: Work<'_>, is_graph: bool) -> Option<Reason> {
        match work {
            Work::Messages(_) if !(self.settings.sees_groups || is_graph) => {
                Some(Reason::UnseenGroups)
            }
            Work::Collective(&Call { operation, data_type, op, .. })
                if operation.shape().reduces && !(self.joins || reduces_locally(data_type, op)) =>
            {
                Some(Reason::Reduction(data_type, op))
            }
            _ => None,
        }
    }

    /// Whether HCOMM says that this thread has a group open.
    pub fn is_in_vendors_group(&self) -> bool {
        let mut is_open = false;
        // SAFETY: it only writes the answer.
        let _ =
            self.groups.as_ref().map(|groups| unsafe { groups.HcclGroupStatusGet(&mut is_open) });
        is_open
    }

    /// This thread's ACL context.
    pub fn context(&self) -> Result<Handle> {
        let mut context = Handle::NULL;
        // SAFETY: it only writes the handle.
        unsafe { self.vendor.aclrtGetCurrentContext(&mut context) }.map(|()| context)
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
