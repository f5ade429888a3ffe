//! The way in: loads CANN, and decides whether the kernel or the vendor's operator runs a call.

use std::ffi::{CStr, c_void};

use oxccl_plan::Result;
use oxccl_plan::raw::Call;
use oxccl_plan::settings::Settings;
use oxccl_shared::Status;
use oxccl_shared::chip::Chip;

use super::Install;
use super::acl::Acl;
use super::aicpu::Aicpu;
use super::fallback::{self, FallbackReason, Unlaunched};
use super::group::{self, Dispatch};
use super::hcomm::{Comm, Hcomm};
use crate::ffi::{HcclComm, aclrtStream, lock, report};

const UNSEEN_GROUP: &str = "this group was opened by HCOMM's HcclGroupStart and not by oxccl's, so oxccl \
                            cannot tell when it ends; set OXCCL_KERNEL_MESSAGES=0 on all ranks";

/// The chip and the software that a process finds.
#[derive(Clone, Debug)]
pub struct Versions {
    /// The chip's name, if ACL can tell it.
    pub soc: Option<String>,
    /// HCOMM's version, as 90200000 for 9.2.0, or 0 if ACL cannot tell it.
    pub hcomm: i32,
    /// Whether it is oxccl's SDK, whose chip is the stand-in.
    pub is_sdk: bool,
}

impl Versions {
    /// Probes the [toolkit](Install::toolkit) without setting a device.
    ///
    /// # Errors
    ///
    /// If HCOMM or ACL cannot be loaded.
    pub fn probe() -> Result<Self> {
        let install = Install::toolkit();
        Ok(Self::of(Hcomm::load(&install)?, Acl::load(&install)?))
    }

    fn of(hcomm: &Hcomm, acl: &Acl) -> Self {
        let is_sdk = hcomm.library.address("OxcclStandInGetCounts").is_some();
        let mut versions = Self { soc: acl.soc(), hcomm: 0, is_sdk };
        let _ = acl.aclsysGetVersionNum(c"hcomm".into(), &mut versions.hcomm);
        versions
    }
}

/// HCOMM and ACL, as one process has loaded them.
#[derive(Debug)]
pub(crate) struct Cann {
    hcomm: &'static Hcomm,
    acl: &'static Acl,
    install: Install,
    is_950: bool,
    /// What runs the kernel, or why nothing in this process can.
    aicpu: Result<Aicpu, FallbackReason>,
}

impl Cann {
    /// Loads the libraries, for the rest of the process's life.
    pub fn load(install: Install, settings: Settings) -> Result<Self> {
        let (hcomm, acl) = (Hcomm::load(&install)?, Acl::load(&install)?);
        let versions = Versions::of(hcomm, acl);
        let chip = versions.soc.as_deref().and_then(fallback::chip);
        let aicpu = Aicpu::new(hcomm, acl, chip, versions.hcomm, &install, settings);
        let is_950 = chip.is_some_and(|(_, chip)| chip == Chip::Ascend950);
        Ok(Self { hcomm, acl, install, is_950, aicpu })
    }

    pub fn comm(&self, handle: HcclComm) -> Result<Comm> {
        Comm::new(self.hcomm, handle)
    }

    /// The communicator that graph mode calls `name`.
    pub fn group(&self, name: &CStr) -> Result<HcclComm> {
        let mut comm = HcclComm::default();
        self.hcomm.HcomGetCommHandleByGroup(name.into(), &mut comm).map(|()| comm)
    }

    /// The numbers of `stream` and of this thread's device. One that ACL cannot tell is -1.
    pub fn numbers(&self, stream: aclrtStream) -> (i32, i32) {
        let (mut id, mut device) = (-1, -1);
        let _ = (self.acl.aclrtStreamGetId(stream, &mut id), self.acl.aclrtGetDevice(&mut device));
        (id, device)
    }

    /// HCOMM's function `name`, if it is what the vendor's public operator would call. On a 950
    /// HCOMM has only an older implementation, which does nothing in a group.
    pub fn inner_operator(&self, name: &str) -> Option<*const c_void> {
        self.hcomm.library.address(name).filter(|_| !self.is_950)
    }

    /// Where the kernel can run `call`, or a batch that starts with it, as far as that shows before
    /// the call is validated. `tag` is graph mode's.
    pub fn dispatch(
        &'static self,
        comm: Comm,
        stream: aclrtStream,
        call: &Call<'_>,
        tag: Option<&str>,
    ) -> Result<Dispatch, Unlaunched> {
        let aicpu = self.aicpu_for(comm, stream)?;
        aicpu.check_call(call, tag.is_some())?;
        let is_held = tag.is_none() && group::is_open();
        if call.operation.is_message() && !is_held && self.hcomm.is_in_group() {
            return Err(report::error(Status::NotSupported, UNSEEN_GROUP).into());
        }
        Ok(Dispatch { aicpu, state: aicpu.state(comm)??, stream, tag: tag.map(Into::into) })
    }

    /// Runs `queue`, which gives `stream` one of the vendor's operators, in its place among the
    /// communicator's kernels on any stream. Both stage their data in the one HCCL buffer.
    pub fn in_order(
        &'static self,
        comm: Comm,
        stream: aclrtStream,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // In a group that this library cannot see, the vendor queues the call at an unknown time.
        let is_seen = |_: &_| group::is_open() || !self.hcomm.is_in_group();
        let Some(aicpu) = self.aicpu_for(comm, stream).ok().filter(is_seen) else { return queue() };
        let Ok(state) = aicpu.state(comm)? else { return queue() };
        if group::is_open() {
            group::hold(Dispatch { aicpu, state: state.clone(), stream, tag: None }, None)?;
        }
        lock(&state)
            .streams
            .in_order(stream, |streams| streams.compare(stream).and_then(|()| queue()))
    }

    /// What the kernel has lately logged for `comm`, read back from the device and decoded.
    pub fn kernel_log(&self, comm: Comm) -> Result<Vec<String>> {
        match self.aicpu.iter().find_map(|aicpu| Some((aicpu, aicpu.table.find(comm)?.ok()?))) {
            Some((aicpu, state)) => lock(&state).log(aicpu),
            None => Ok(Vec::new()),
        }
    }

    /// Says whether the kernel would run a plain collective of `comm`, or of a communicator with no
    /// settings of its own. It takes the steps that [`dispatch`](Self::dispatch) does.
    pub fn explain(&self, comm: Option<Comm>) -> Result<String> {
        let aicpu = self.aicpu.as_ref().map_err(|&reason| reason);
        let reason = match (aicpu.and_then(|aicpu| aicpu.check_mode(comm).map(|()| aicpu)), comm) {
            (Ok(aicpu), Some(comm)) => aicpu.state(comm)?.err(),
            (aicpu, _) => aicpu.err(),
        };
        Ok(match (reason, self.install.defect()) {
            (Some(reason @ FallbackReason::Mode(_)), _) => {
                format!("oxccl's kernel would not run, because {reason}. Set OXCCL_FORCE_KERNEL=1")
            }
            (Some(reason), _) => format!("oxccl's kernel would not run, because {reason}"),
            (None, Some(defect)) => format!("oxccl's kernel would not load, because {defect}"),
            (None, None) => {
                format!("oxccl's kernel would run, from {}", self.install.descriptor().display())
            }
        })
    }

    /// What runs the kernel, unless it should run no call of `comm` on `stream`.
    fn aicpu_for(&self, comm: Comm, stream: aclrtStream) -> Result<&Aicpu, FallbackReason> {
        let aicpu = self.aicpu.as_ref().map_err(|&reason| reason)?;
        aicpu.check_mode(Some(comm))?;
        let mut capture = 0;
        // A chip that refuses the question captures nothing.
        let _ = self.acl.aclmdlRICaptureGetInfo(stream, &mut capture, &mut Default::default());
        if capture == 0 { Ok(aicpu) } else { Err(FallbackReason::Capture) }
    }
}
