//! Where things are on disk.

use std::path::PathBuf;

/// The kernel's files, but for their endings.
const KERNEL: &str = "liboxccl_aicpu_kernel";

/// Where the vendor's libraries and our kernel are.
#[derive(Clone, Debug)]
pub struct Install {
    /// HCOMM's library, as `dlopen` takes it.
    pub hcomm: PathBuf,
    /// ACL's.
    pub acl: PathBuf,
    /// The toolkit's folder, which has the kernel in its `opp/vendors/oxccl/aicpu`.
    pub home: PathBuf,
}

impl Install {
    /// The toolkit that CANN's `set_env.sh` has named, or else the one in its usual place.
    pub fn toolkit() -> Self {
        let home = std::env::var_os("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/cann".into());
        Self { hcomm: "libhcomm.so".into(), acl: "libascendcl.so".into(), home: home.into() }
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
    pub(super) fn fault(&self) -> Option<String> {
        let (descriptor, list) =
            (self.descriptor(), self.home.join("conf/ascend_package_load.ini"));
        if !descriptor.exists() {
            return Some(format!("{} is missing", descriptor.display()));
        }
        let text = std::fs::read_to_string(&list).ok()?;
        let is_listed = text.lines().any(|line| line == "name:aicpu_oxccl.tar.gz");
        (!is_listed).then(|| format!("{} has no entry for it, so run install.sh", list.display()))
    }

    /// ACL takes no relative path.
    fn file(&self, name: &str) -> PathBuf {
        let path = self.home.join("opp/vendors/oxccl/aicpu").join(name);
        std::path::absolute(&path).unwrap_or(path)
    }
}
