//! Where CANN's libraries and oxccl's kernel are on disk.

use std::path::{Path, PathBuf};

/// The name of the kernel's files, without their extensions.
const KERNEL: &str = "liboxccl_aicpu_kernel";

/// The SDK's library that plays both HCOMM and ACL.
const SDK_RUNTIME: &str = "liboxccl_runtime.so";

/// An installation of CANN, or of the SDK that stands in for it.
#[derive(Clone, Debug)]
pub struct Install {
    /// The folder that has the kernel in its `opp/vendors/oxccl/aicpu`.
    home: PathBuf,
    is_sdk: bool,
}

impl Install {
    /// The toolkit that CANN's `set_env.sh` has named, or else the one in its usual place.
    pub fn toolkit() -> Self {
        let home = std::env::var_os("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/cann".into());
        Self { home: home.into(), is_sdk: false }
    }

    /// oxccl's SDK in the folder `home`.
    pub fn sdk(home: PathBuf) -> Self {
        Self { home, is_sdk: true }
    }

    /// HCOMM's library, as `dlopen` takes it.
    pub fn hcomm(&self) -> &'static Path {
        if self.is_sdk { SDK_RUNTIME } else { "libhcomm.so" }.as_ref()
    }

    /// ACL's library, as `dlopen` takes it.
    pub fn acl(&self) -> &'static Path {
        if self.is_sdk { SDK_RUNTIME } else { "libascendcl.so" }.as_ref()
    }

    /// The vendor's operator library. Its name alone could find oxccl's drop-in.
    pub fn hccl(&self) -> PathBuf {
        self.home.join("lib64/libhccl.so")
    }

    /// The kernel's JSON descriptor.
    pub(super) fn descriptor(&self) -> PathBuf {
        self.file(&format!("config/{KERNEL}.json"))
    }

    /// The kernel's binary.
    pub(super) fn binary(&self) -> PathBuf {
        self.file(&format!("kernel/{KERNEL}.so"))
    }

    /// What is missing of the kernel's installation, if anything is. The SDK has no package list.
    pub(super) fn defect(&self) -> Option<String> {
        let (descriptor, list) =
            (self.descriptor(), self.home.join("conf/ascend_package_load.ini"));
        if !descriptor.exists() {
            return Some(format!("{} is missing", descriptor.display()));
        }
        let text = std::fs::read_to_string(&list).ok()?;
        let is_listed = text.lines().any(|line| line == "name:aicpu_oxccl.tar.gz");
        (!is_listed).then(|| format!("{} has no entry for it, so run install.sh", list.display()))
    }

    /// The absolute path of one of the kernel's files, since ACL takes no relative one.
    fn file(&self, name: &str) -> PathBuf {
        let path = self.home.join("opp/vendors/oxccl/aicpu").join(name);
        std::path::absolute(&path).unwrap_or(path)
    }
}
