//! The way in: finds a call's communicator, and gives the call to the kernel or back to the caller.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};

use oxccl_shared::Status;
use oxccl_shared::chip::Chip;
use oxccl_shared::limits::NAME_BYTES;

use super::abi::Handle;
use super::aicpu::Aicpu;
use super::communicator::Communicator;
use super::group::{self, Held};
use super::vendor::{Basics, GroupNames, Libraries, StreamIds};
use super::{
    Failure, Install, Launch, Member, Reason, Result, Settings, Work, fallback, lock, registry,
};

const UNSEEN_GROUP: &str = "this group was opened by HCOMM's HcclGroupStart and not by oxccl's, so oxccl \
                            cannot tell when it ends; set OXCCL_KERNEL_MESSAGES=0 on all ranks";

/// HCOMM and ACL, as one process has them.
#[derive(Debug)]
pub struct Platform {
    libraries: &'static Libraries,
    basics: Basics,
    group_names: Result<GroupNames, &'static str>,
    stream_ids: Option<StreamIds>,
    /// The chip, if it is one that runs kernels.
    chip: Option<Chip>,
    /// What runs the kernel, unless nothing in this process can.
    pub(super) aicpu: Result<Aicpu, Reason>,
}

impl Platform {
    /// Loads the vendor's libraries, for the rest of the process's life.
    ///
    /// # Safety
    ///
    /// They are HCOMM and ACL.
    pub unsafe fn load(install: &Install, settings: Settings) -> Result<Self> {
        // SAFETY: the caller's promise.
        let libraries = unsafe { Libraries::open(install) }?;
        Ok(Self {
            libraries,
            basics: Basics::find(libraries).map_err(Failure::missing)?,
            group_names: GroupNames::find(libraries),
            stream_ids: StreamIds::find(libraries).ok(),
            chip: fallback::chip(i32::MAX, libraries.soc().as_deref()).ok().map(|(_, chip)| chip),
            aicpu: Aicpu::new(libraries, install, settings),
        })
    }

    /// This rank of `comm`.
    ///
    /// # Safety
    ///
    /// `comm` is a communicator, for as long as the answer is used.
    pub unsafe fn member(&self, comm: *mut c_void) -> Result<Member> {
        let mut member = Member { comm: Handle::new(comm), rank: 0, size: 0 };
        // SAFETY: the caller's promise.
        unsafe {
            self.basics.HcclGetRankId(member.comm, &mut member.rank)?;
            self.basics.HcclGetRankSize(member.comm, &mut member.size)?;
        }
        Ok(member)
    }

    /// The name of `member`'s communicator.
    pub fn name(&self, member: Member) -> Result<CString> {
        let mut name = [0; NAME_BYTES + 1];
        // SAFETY: a member's communicator is valid, and a name fits.
        unsafe { self.basics.HcclGetCommName(member.comm, name.as_mut_ptr()) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().into())
    }

    /// The communicator that graph mode calls `name`.
    pub fn group(&self, name: &CStr) -> Result<*mut c_void> {
        let names = self.group_names.as_ref().map_err(|function| Failure::missing(function))?;
        let mut comm = Handle::NULL;
        // SAFETY: the name is a C string.
        unsafe { names.HcomGetCommHandleByGroup(name.as_ptr(), &mut comm) }?;
        Ok(comm.pointer())
    }

    /// The numbers of `stream` and of this thread's device. One that ACL cannot tell is -1.
    ///
    /// # Safety
    ///
    /// `stream` is a stream.
    pub unsafe fn numbers(&self, stream: *mut c_void) -> (i32, i32) {
        let (mut id, mut device) = (-1, -1);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(ids) = &self.stream_ids {
                let _ = ids.aclrtStreamGetId(Handle::new(stream), &mut id);
            }
            let _ = self.basics.aclrtGetDevice(&mut device);
        }
        (id, device)
    }

    /// Whether the vendor's `Hccl<Op>Inner` is what its public operator runs. On a 950 it is an
    /// older implementation, which in a group does nothing.
    pub fn is_inner_current(&self) -> bool {
        self.chip != Some(Chip::Ascend950)
    }

    /// The address of one of HCOMM's functions.
    pub fn symbol(&self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: any symbol is an address.
        unsafe { self.libraries.hcomm.get(name) }.ok().map(|symbol| *symbol)
    }

    /// Launches the kernel for `work`, in the order of `stream`, or says why not. In a group it
    /// does so when that ends. `tag` is graph mode's.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device, which is this thread's. The buffers are
    /// in that device's memory, and stay valid until the stream has finished the call.
    pub unsafe fn launch(
        &'static self,
        member: Member,
        stream: *mut c_void,
        work: Work<'_>,
        tag: Option<&str>,
    ) -> Result<Launch> {
        let aicpu = match &self.aicpu {
            Ok(aicpu) => aicpu,
            &Err(reason) => return Ok(Launch::Vendor(reason)),
        };
        let stream = Handle::new(stream);
        // SAFETY: the caller's promise.
        let declined = unsafe { aicpu.declines_all(member, stream) };
        if let Some(reason) = declined.or_else(|| aicpu.declines(work, tag.is_some())) {
            return Ok(Launch::Vendor(reason));
        }
        let is_held = tag.is_none() && group::is_open();
        if matches!(work, Work::Messages(_)) && !is_held && aicpu.is_in_vendors_group() {
            return Err(Failure::new(Status::NotSupported, UNSEEN_GROUP));
        }

        let shared = self.communicator(aicpu, member)?;
        let mut guard = lock(&shared);
        let communicator = match &mut *guard {
            Ok(communicator) => communicator,
            &mut Err(reason) => return Ok(Launch::Vendor(reason)),
        };
        let job = match communicator.prepare(aicpu, work)? {
            Ok(job) => job,
            Err(reason) => return Ok(Launch::Vendor(reason)),
        };
        if is_held {
            group::hold(Held::new(aicpu, &shared, communicator, stream, Some(job))?);
        } else {
            // SAFETY: the caller's promise.
            unsafe { communicator.launch(aicpu, stream, job, tag) }?;
        }
        Ok(if member.size == 1 { Launch::Copy } else { Launch::Kernel })
    }

    /// Runs `inner`, which queues one of the vendor's operators on `stream`, in its place among the
    /// communicator's kernels on any stream. Both stage in the one HCCL buffer.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the communicator's device, which is this thread's.
    pub unsafe fn in_order(
        &'static self,
        member: Member,
        stream: *mut c_void,
        inner: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stream = Handle::new(stream);
        // Otherwise no kernel ever runs, or the vendor queues the call at a time that is not known.
        let takes_kernels = |aicpu: &&Aicpu| {
            // SAFETY: the caller's promise.
            unsafe { aicpu.declines_all(member, stream) }.is_none()
                && (group::is_open() || !aicpu.is_in_vendors_group())
        };
        let Some(aicpu) = self.aicpu.iter().find(takes_kernels) else { return inner() };
        let shared = self.communicator(aicpu, member)?;
        let Ok(communicator) = &mut *lock(&shared) else { return inner() };
        if group::is_open() {
            group::hold(Held::new(aicpu, &shared, communicator, stream, None)?);
        }
        // SAFETY: the caller's promise.
        unsafe {
            communicator
                .streams
                .in_order(stream, |streams| streams.compare(stream).and_then(|()| inner()))
        }
    }

    /// What the kernel has lately logged for `member`, read back from the device and decoded.
    pub fn kernel_log(&self, member: Member) -> Result<Vec<String>> {
        let found = self.aicpu.iter().find_map(|aicpu| Some((aicpu, aicpu.registry.find(member)?)));
        let Some((aicpu, communicator)) = found else { return Ok(Vec::new()) };
        let communicator = lock(&communicator);
        communicator.as_ref().map_or(Ok(Vec::new()), |communicator| communicator.log(aicpu))
    }

    pub(super) fn communicator(&self, aicpu: &Aicpu, member: Member) -> Result<registry::Shared> {
        if let Some(known) = aicpu.registry.find(member) {
            return Ok(known);
        }
        let (mut device, name) = (0, self.name(member)?);
        // SAFETY: it only writes the number.
        unsafe { self.basics.aclrtGetDevice(&mut device) }?;
        let device = aicpu.devices.get(device);
        // Another thread may be making the same first call.
        let _adding = lock(&device.adding);
        let make = |device| Communicator::new(aicpu, member, &name, device);
        let add = || aicpu.registry.add(member, (device.clone(), &name), make);
        aicpu.registry.find(member).map_or_else(add, Ok)
    }
}
