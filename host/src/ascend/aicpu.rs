//! A process that can run the kernel: its chip, its one copy of the kernel, and its communicators.

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_shared::chip::Chip;
use oxccl_shared::{DeviceType, Status};

use super::abi::{Attribute, Attributes, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, Handle};
use super::registry::Registry;
use super::vendor::{Configs, Groups, Libraries, Vendor};
use super::{Decoder, Failure, Install, Member, Reason, Result, Settings, Work, fallback};
use crate::raw::Call;

/// The kernel's files, but for their endings.
const KERNEL: &str = "liboxccl_aicpu_kernel";

#[derive(Debug)]
pub(super) struct Aicpu {
    pub vendor: &'static Vendor,
    groups: Option<Groups>,
    configs: Option<Configs>,
    /// Set once HCOMM has refused to tell the mode, so that it logs no refusal for each call.
    lacks_configs: AtomicBool,
    pub device_type: DeviceType,
    pub chip: Chip,
    folder: PathBuf,
    pub settings: Settings,
    kernel: OnceLock<Result<Handle>>,
    pub registry: Registry,
}

impl Aicpu {
    pub fn new(
        libraries: &'static Libraries,
        install: &Install,
        settings: Settings,
    ) -> Result<Self, Reason> {
        let vendor = Box::leak(Box::new(Vendor::find(libraries).map_err(Reason::Missing)?));
        let mut version = 0;
        // SAFETY: the name is a C string. Where this fails, the version stays 0.
        let _ = unsafe { vendor.aclsysGetVersionNum(c"hcomm".as_ptr(), &mut version) };
        if version < fallback::OLDEST_HCOMM {
            return Err(Reason::OldHcomm(version));
        }
        // SAFETY: ACL declares it so, and it gives a C string or null.
        let soc = unsafe {
            let name = libraries.acl.get::<extern "C" fn() -> *const c_char>("aclrtGetSocName");
            name.or(Err(Reason::Missing("aclrtGetSocName")))?().as_ref().map(|c| CStr::from_ptr(c))
        };
        let device_type = soc.and_then(|soc| fallback::device_type(soc.to_str().ok()?));
        let (device_type, chip) =
            device_type.zip(device_type.and_then(Chip::of)).ok_or(Reason::Chip)?;
        Ok(Self {
            vendor,
            groups: Groups::find(libraries).ok(),
            configs: Configs::find(libraries).ok(),
            lacks_configs: AtomicBool::new(false),
            device_type,
            chip,
            folder: install.aicpu.clone(),
            settings,
            kernel: OnceLock::new(),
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
        let mode = mode.unwrap_or(fallback::default_mode(self.chip));
        let (mut capture, mut model, mut is_in_group) = (0, Handle::NULL, false);
        // SAFETY: the caller's promise. A chip that refuses either question lacks that feature.
        unsafe {
            let _ = self.vendor.aclmdlRICaptureGetInfo(stream, &mut capture, &mut model);
            let _ = self.groups.as_ref().map(|groups| groups.HcclGroupStatusGet(&mut is_in_group));
        }
        match work {
            _ if mode != fallback::AI_CPU => Some(Reason::Mode(mode)),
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

    /// The kernel's entry, which the first call loads.
    pub fn kernel(&self) -> Result<Handle> {
        let path = || self.folder.join(format!("config/{KERNEL}.json"));
        let load = || {
            let path = CString::new(path().as_os_str().as_bytes()).unwrap_or_default();
            let (mut option, mut binary, mut entry) =
                (Attribute::INSTALLED, Handle::NULL, Handle::NULL);
            let (options, name) = (&mut Attributes::of(&mut option), c"LaunchAicpuKernel");
            // SAFETY: both texts are C strings.
            unsafe {
                self.vendor.aclrtBinaryLoadFromFile(path.as_ptr(), options, &mut binary)?;
                self.vendor.aclrtBinaryGetFunction(binary, name.as_ptr(), &mut entry)?;
            }
            Ok(entry)
        };
        self.kernel.get_or_init(load).clone().map_err(|Failure { status, message }| Failure {
            status,
            message: format!("cannot load the kernel by {}: {message}", path().display()),
        })
    }

    pub fn decoder(&self) -> Result<Decoder> {
        let path = self.folder.join(format!("kernel/{KERNEL}.so"));
        Decoder::open(&path).map_err(|error| {
            Failure::new(Status::OpenFile, format_args!("{}: {error}", path.display()))
        })
    }
}
