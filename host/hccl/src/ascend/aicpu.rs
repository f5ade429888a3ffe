//! A process that can run the kernel: its chip, its devices, and its communicators.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_plan::Result;
use oxccl_plan::raw::Call;
use oxccl_plan::settings::Settings;
use oxccl_shared::chip::{Chip, Release, reduces_locally};
use oxccl_shared::{DeviceType, KernelLog, Status};

use super::abi::HCCL_CONFIG_TYPE_OP_EXPANSION_MODE;
use super::acl::Acl;
use super::communicator::CommState;
use super::device::Npus;
use super::fallback::{self, FallbackReason, OLDEST_HCOMM};
use super::hcomm::{Comm, Hcomm};
use super::table::{CommTable, Shared};
use super::{Decoder, Install};
use crate::ffi::{lock, report};

#[derive(Debug)]
pub(super) struct Aicpu {
    pub acl: &'static Acl,
    pub device_type: DeviceType,
    pub chip: Chip,
    pub release: Release,
    /// Whether kernels run on their communicators' launch streams.
    pub has_launch_streams: bool,
    /// Whether a kernel can wait for a thread, and so reduce by itself.
    joins: bool,
    /// Set once HCOMM has refused to tell a communicator's mode, so that it is not asked, and logs
    /// no refusal, for each call.
    lacks_configs: AtomicBool,
    /// The kernel's JSON descriptor, and its binary.
    pub descriptor: PathBuf,
    binary: PathBuf,
    pub settings: Settings,
    devices: &'static Npus,
    pub table: CommTable,
}

impl Aicpu {
    /// Fails if no kernel can run on this `chip`, under this `version` of HCOMM.
    pub fn new(
        hcomm: &Hcomm,
        acl: &'static Acl,
        chip: Option<(DeviceType, Chip)>,
        version: i32,
        install: &Install,
        settings: Settings,
    ) -> Result<Self, FallbackReason> {
        if let Some(function) = hcomm.missing().or(acl.missing()) {
            return Err(FallbackReason::Missing(function));
        } else if version < OLDEST_HCOMM {
            return Err(FallbackReason::OldHcomm(version));
        }
        let (device_type, chip) = chip.ok_or(FallbackReason::Chip)?;
        // The host's library has the same primitives as the device's.
        let has = |function| chip.joins() && hcomm.library.address(function).is_some();
        Ok(Self {
            acl,
            device_type,
            chip,
            release: Release::of(version),
            has_launch_streams: has("HcclThreadResGetInfo"),
            joins: has("HcommThreadJoin"),
            lacks_configs: AtomicBool::new(false),
            descriptor: install.descriptor(),
            binary: install.binary(),
            settings,
            devices: Npus::watch(acl)
                .or(Err(FallbackReason::Missing("aclrtRegDeviceStateCallback")))?,
            table: CommTable::default(),
        })
    }

    /// Fails if the expansion mode rules the kernel out: that of `comm`, or else the process's.
    pub fn check_mode(&self, comm: Option<Comm>) -> Result<(), FallbackReason> {
        if self.settings.forces_kernel {
            return Ok(());
        }
        let own = comm.and_then(|comm| self.config(comm, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE));
        let own = own.and_then(|mode| i32::from_ne_bytes(mode).try_into().ok());
        fallback::check_mode(self.chip, own.or(self.settings.expansion_mode))
    }

    /// Fails if the kernel should not run such a `call` on any communicator.
    pub fn check_call(&self, call: &Call<'_>, is_graph: bool) -> Result<(), FallbackReason> {
        let Call { operation, data_type, op, .. } = *call;
        // Graph mode has no groups.
        if operation.is_message() && !(is_graph || self.settings.kernel_messages == Some(true)) {
            Err(FallbackReason::UnseenGroups)
        } else if operation.shape().reduces && !(self.joins || reduces_locally(data_type, op)) {
            Err(FallbackReason::Reduction(op, data_type))
        } else {
            Ok(())
        }
    }

    /// One of a communicator's own settings, if HCOMM can tell it.
    pub fn config<const BYTES: usize>(&self, comm: Comm, kind: u32) -> Option<[u8; BYTES]> {
        let mut value = [0; BYTES];
        let is_told = !self.lacks_configs.load(Relaxed) && comm.config(kind, &mut value).is_ok();
        if !is_told && kind == HCCL_CONFIG_TYPE_OP_EXPANSION_MODE {
            self.lacks_configs.store(true, Relaxed);
        }
        is_told.then_some(value)
    }

    /// What is kept for `comm`. Its first call makes that.
    pub fn state(&self, comm: Comm) -> Result<Result<Shared, FallbackReason>> {
        if let Some(known) = self.table.find(comm) {
            return Ok(known);
        }
        let (name, device) = (comm.name()?, self.devices.current()?);
        // Another thread may be making the same first call.
        let _adding = lock(&device.adding);
        let make = || CommState::new(self, comm, &name, &device);
        self.table.find(comm).map_or_else(|| self.table.add(comm, device.number, &name, make), Ok)
    }

    /// The lines of a kernel's `log`.
    pub fn decode(&self, log: &KernelLog) -> Result<Vec<String>> {
        let decoder = Decoder::open(&self.binary).map_err(|error| {
            report::error(Status::OpenFile, format_args!("{}: {error}", self.binary.display()))
        })?;
        Ok(decoder.lines(log.entries.get(..log.length as usize).unwrap_or(&log.entries)))
    }
}
