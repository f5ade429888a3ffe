//! The kernel binary, and records for it that need no runtime behind them.

use std::path::{Path, PathBuf};
use std::process::Command;

use oxccl::select::{Choice, DeviceType, Platform, Selector, Settings};
use oxccl::{Algorithm, Operation, Topology};
use oxccl_build::{Language, Target, kernel};
use oxccl_device::fabric::REVERSE;
use oxccl_shared::{
    AicpuContext, Capabilities, Channel, Modes, OpParam, Rank, ResourceContext, SignatureLog,
};
use oxccl_verify::Case;
use zerocopy::{FromBytes, IntoBytes};

/// The workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Runs `command`, which must succeed, and gives its standard output.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));

    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stderr}\n{stdout}", output.status);
    stdout.into()
}

/// The command that builds the workspace's libraries and programs in `target`, as Cargo does not
/// for a test.
pub fn cargo_build(target: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // With the whole workspace and its examples, dependencies get the features that they had for
    // the tests. With any other choice most would be compiled again.
    cargo.args("build --locked --workspace --lib --bins --examples --target-dir".split(' '));
    cargo.arg(target).current_dir(root());
    cargo
}

/// Runs [`cargo_build`], and gives the folder of what it has built. `scratch` is the test's
/// `CARGO_TARGET_TMPDIR`.
pub fn build_workspace(scratch: &str) -> PathBuf {
    let target = Path::new(scratch).parent().unwrap();
    output(&mut cargo_build(target));
    target.join("debug")
}

/// This host's compiler for `language`, with warnings as errors.
pub fn compiler(language: Language) -> Command {
    let mut command = Target::Host.compiler(language).unwrap();
    command.arg("-Werror");
    command
}

/// Builds the kernel for `target`, into the toolkit `home`.
pub fn build_kernel(target: Target, home: &Path) -> PathBuf {
    kernel::build(target, home, kernel::BUILT_IN).unwrap()
}

/// Ranks on one kind of chip.
///
/// A thread's handle is 256 times its rank plus its lane, and lane 255 is the caller's stream. A
/// channel's is its rank, its rail and its peer, in a byte each.
#[derive(Debug)]
pub struct Cluster {
    /// Chooses its routes.
    pub selector: Selector,
    /// The length of each rank's staging buffer.
    pub staging_bytes: u64,
    /// Each rank's threads.
    pub lanes: u32,
}

impl Cluster {
    /// Ranks in `shape`, which use `algorithm` wherever it serves.
    pub fn new(device_type: DeviceType, shape: &str, algorithm: Option<Algorithm>) -> Self {
        let topology: Topology = shape.parse().unwrap();
        let settings = Settings { algorithm, ..Settings::default() };
        let selector = Selector::new(Platform::new(device_type, &topology), topology, settings);
        Self { selector: selector.unwrap(), staging_bytes: 64 << 10, lanes: 16 }
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.selector.topology().size()
    }

    /// The route of `case`.
    pub fn choice(&self, case: &Case) -> Choice<'_> {
        self.selector.select(case.operation, case.count as u64 * case.data_type.size()).unwrap()
    }

    /// `rank`'s resource context for `choice`, given where each rank's staging buffer is.
    pub fn resources(
        &self,
        choice: &Choice<'_>,
        rank: Rank,
        staging: impl Fn(Rank) -> u64,
    ) -> Vec<u64> {
        let (size, selector) = (self.size(), &self.selector);
        let cluster = oxccl_verify::Cluster::of(
            selector.platform().hardware.device_type,
            selector.topology(),
        );
        let cluster = oxccl_verify::Cluster { has_second_rail: true, ..cluster };
        let rails = match choice.operation {
            Operation::BatchSendReceive => 1 + u32::from(REVERSE),
            _ => 1 + u32::from(choice.route.algorithms.contains(&Algorithm::ANY_PATH)),
        };
        let channel = |index: u32| {
            let (rail, peer) = (index / size, index % size);
            let capabilities = cluster.capabilities(rank, peer, rail as u8);
            let handle = (rank << 16 | rail << 8 | peer).into();
            Channel::new(handle, staging(peer), capabilities)
        };
        let channels: Vec<_> = (0..rails * size).map(channel).collect();
        let threads: Vec<u64> = (0..self.lanes).map(|lane| (rank << 8 | lane).into()).collect();
        let context = ResourceContext::new(self.staging_bytes, Capabilities::BUS);
        context.at(staging(rank)).with_tail(&threads, &channels)
    }

    /// What follows a resource context on an AICPU.
    pub fn aicpu_context(&self, log: u64, signatures: u64) -> Vec<u64> {
        words(AicpuContext { log, signatures, timeout: 60, start: self.lanes - 1 }.as_bytes())
    }

    /// A rank's log of signatures, before its first call.
    pub fn signature_log(&self) -> Vec<u64> {
        let head = SignatureLog::new(self.size());
        [words(head.as_bytes()), vec![0; head.capacity as usize]].concat()
    }
}

/// The `OpParam` and tail of one rank of `case`, whose two memories start at `bases`. `resources`
/// is an address and a length.
pub fn record(
    choice: &Choice<'_>,
    case: &Case,
    rank: Rank,
    bases: [u64; 2],
    resources: [u64; 2],
) -> Vec<u64> {
    let (param, layout) = (case.op_param(rank, choice.route, bases), case.layout(rank));
    let is_batch = case.operation == Operation::BatchSendReceive;
    let items = if is_batch { case.items(rank, bases) } else { Vec::new() };
    let param = OpParam {
        modes: Modes::NO_BARRIER | Modes::LOCAL_REDUCE | Modes::SIGNED,
        stream: (rank << 8 | 255).into(),
        resources: resources[0],
        resources_bytes: resources[1],
        ..param.named("cluster")
    };
    let (blocks, mut record) = ([layout.input_blocks, layout.output_blocks].concat(), Vec::new());
    choice.write_with(&param, &blocks, &items, &mut record);
    record
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(8).map(|word| u64::read_from_bytes(word).unwrap()).collect()
}
