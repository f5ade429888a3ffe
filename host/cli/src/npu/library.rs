//! The C functions that a program on an NPU calls: ACL's, HCOMM's, and an operator library's.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;

use anyhow::{Context, Result};
use oxccl::{DataType, ReduceOp};
use oxccl_hccl::ascend::{Install, Versions};
use oxccl_hccl::ffi::{
    HcclComm, HcclResult, Library, RTLD_LAZY, Str, aclError, aclrtStream, functions,
};

/// An address in a device's memory or the host's.
pub type Address = usize;

/// `HcclSendRecvItem`.
#[derive(Debug)]
#[repr(C)]
pub struct SendRecvItem {
    pub direction: u32,
    pub buffer: Address,
    pub count: u64,
    pub data_type: DataType,
    pub peer: u32,
}

// The types in the operators' signatures, as this caller passes them.
type Buf = Address;
type ConstBuf = Address;
type Counts<'a> = *const u64;
type CountMatrix<'a> = *const u64;
type Items<'a> = *const SendRecvItem;
type HcclDataType = DataType;
type HcclReduceOp = ReduceOp;

functions! {
    /// `libascendcl.so`.
    pub struct Acl -> aclError;
    required {
        safe fn aclInit(config: Str<'_>);
        unsafe fn aclFinalize();
        safe fn aclrtSetDevice(device: i32);
        unsafe fn aclrtResetDevice(device: i32);
        safe fn aclrtCreateStream(stream: &mut aclrtStream);
        safe fn aclrtSynchronizeStream(stream: aclrtStream);
        unsafe fn aclrtDestroyStream(stream: aclrtStream);
        safe fn aclrtMalloc(memory: &mut Address, bytes: usize, policy: u32);
        unsafe fn aclrtFree(memory: Address);
        unsafe fn aclrtMemcpy(to: Address, room: usize, from: Address, bytes: usize, kind: u32);
    }
}

functions! {
    /// `libhcomm.so`.
    struct Hcomm -> HcclResult;
    required {
        unsafe fn HcclCommInitAll(count: u32, devices: *const i32, comms: *mut HcclComm);
        unsafe fn HcclCommDestroy(comm: HcclComm);
    }
}

macro_rules! operators {
    ((); [$($name:ident $parameters:tt $body:block)*] $graph_mode:tt) => {
        functions! {
            /// The operators of one of oxccl's libraries, or of the vendor's.
            pub struct Operators -> HcclResult;
            required { $(unsafe fn $name $parameters;)* }
            optional {
                // Only oxccl's libraries have these, and the SDK's has only the first.
                unsafe fn OxcclExplainKernel(comm: HcclComm, text: *mut u8, room: usize);
                safe fn OxcclShowKernelLog(comm: HcclComm);
            }
        }
    };
}

oxccl_hccl::each_operator!(operators, ());

/// Loads one of CANN's libraries or of oxccl's.
fn open(path: impl AsRef<Path>) -> Result<Library> {
    // SAFETY: these libraries are made to be loaded, and the tables follow their headers.
    let library = unsafe { Library::open(&path, RTLD_LAZY) };
    library.with_context(|| format!("cannot load {}", path.as_ref().display()))
}

impl Operators {
    /// Those of the `liboxccl_ascend.so` that was installed with this command, or else the
    /// loader's.
    pub fn ours() -> Result<Self> {
        const NAME: &str = "liboxccl_ascend.so";
        let installed = std::env::current_exe()?.with_file_name("../lib64").join(NAME);
        Ok(Self::find(if installed.exists() { open(installed) } else { open(NAME) }?, ""))
    }

    /// The vendor's. The SDK's `libhccl.so` would run oxccl's kernel, so there they are the `Inner`
    /// ones.
    pub fn vendors() -> Result<Self> {
        Ok(match Versions::probe()?.is_sdk {
            true => Self::find(open(Install::toolkit().hcomm())?, "Inner"),
            false => Self::find(open(Install::toolkit().hccl())?, ""),
        })
    }

    /// Those of the `libhccl.so` on the loader's path.
    pub fn on_path() -> Result<Self> {
        Ok(Self::find(open("libhccl.so")?, ""))
    }

    /// Whether they are of one of oxccl's libraries.
    pub fn are_ours(&self) -> bool {
        self.OxcclExplainKernel.is_some()
    }

    /// The calls that have launched oxccl's kernel.
    pub fn launches(&self) -> u64 {
        // SAFETY: the header declares the function so.
        let count =
            unsafe { self.library.function::<extern "C" fn() -> u64>("OxcclKernelLaunches") };
        count.map_or(0, |count| count())
    }

    /// Says whether oxccl's kernel would run for `comm`, which may be null.
    pub fn explain(&self, comm: HcclComm) -> Result<String> {
        let mut text = [0; 8192];
        // SAFETY: the text has the room that is claimed.
        unsafe { self.OxcclExplainKernel(comm, text.as_mut_ptr(), text.len()) }?;
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())
    }
}

/// A rank, whose device has its number.
#[derive(Debug)]
pub struct NpuRank {
    pub rank: u32,
    pub comm: HcclComm,
    pub stream: aclrtStream,
}

/// One communicator over the first few devices, with a stream on each.
#[derive(Debug)]
pub struct World {
    pub acl: Acl,
    hcomm: Hcomm,
    pub cards: Vec<NpuRank>,
}

impl World {
    /// As [`join`](Self::join), and tells the operator library that no message will be in a group.
    /// It is to be called before any of CANN is loaded.
    pub fn join_for_messages(size: u32) -> Result<Self> {
        // SAFETY: no thread but Rust's has started, and those read variables under a lock.
        unsafe { std::env::set_var("OXCCL_KERNEL_MESSAGES", "1") };
        Self::join(size)
    }

    /// Loads ACL and HCOMM, and joins devices 0 to `size` - 1.
    pub fn join(size: u32) -> Result<Self> {
        let install = Install::toolkit();
        let acl = Acl::find(open(install.acl())?, "");
        let hcomm = Hcomm::find(open(install.hcomm())?, "");
        let devices = Vec::from_iter(0..size as i32);
        let (mut comms, mut cards) = (vec![HcclComm::default(); devices.len()], Vec::new());
        acl.aclInit(Str::default())?;
        devices.iter().try_for_each(|&device| acl.aclrtSetDevice(device))?;
        // SAFETY: both lists have an entry a rank.
        unsafe { hcomm.HcclCommInitAll(size, devices.as_ptr(), comms.as_mut_ptr()) }?;
        for (rank, comm) in (0..).zip(comms) {
            let mut stream = aclrtStream::default();
            acl.aclrtSetDevice(rank as i32)?;
            acl.aclrtCreateStream(&mut stream)?;
            cards.push(NpuRank { rank, comm, stream });
        }
        Ok(Self { acl, hcomm, cards })
    }

    /// Destroys the communicator, and gives the devices back.
    pub fn close(self) -> Result<()> {
        // SAFETY: the handles are this world's, and are not used again.
        unsafe {
            for NpuRank { rank, comm, stream } in self.cards {
                self.acl.aclrtSetDevice(rank as i32)?;
                self.hcomm.HcclCommDestroy(comm)?;
                self.acl.aclrtDestroyStream(stream)?;
                self.acl.aclrtResetDevice(rank as i32)?;
            }
            Ok(self.acl.aclFinalize()?)
        }
    }
}
